# A cluster on EC2 with spot workers. Replace the image, the region and the two instance profiles, then:
#   ray up cluster/launcher.yaml         # needs boto3; copies your ~/.ray/auth_token to the nodes
#   ray dashboard cluster/launcher.yaml  # an SSH tunnel to the Jobs API: leave it running
#   ray job submit --address http://127.0.0.1:8265 --runtime-env jobs/runtime-env.yaml -- \
#     python jobs/regime.py --run-root s3://my-bucket/sweep \
#     --output s3://my-bucket/audits/regime.json --work-dir s3://my-bucket/work
#   ray down cluster/launcher.yaml
cluster_name: inferaudit
auth_mode: token
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  # Built from cluster/Dockerfile. For a private registry, log in under `initialization_commands`.
  image: registry.example.com/inferaudit:latest
  container_name: inferaudit
  pull_before_run: true
  run_options:
    - --ulimit nofile=65536:65536
    - --env AWS_REGION=us-west-2

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # The head runs the driver and no tasks. Losing it ends the job, so it is not spot.
    node_config:
      InstanceType: m6i.xlarge
      # Needs the bucket, the right to start and end instances, and iam:PassRole for the workers' role.
      IamInstanceProfile: {Name: inferaudit-head}
  spot:
    min_workers: 4
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: m6i.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      # Needs the bucket. No keys are copied to any node.
      IamInstanceProfile: {Name: inferaudit-worker}

# The image has everything. Left out, these would default to commands that install packages.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# The Jobs API stays on the head's loopback; the launcher's default opens it on every interface.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --object-manager-port=8076 --num-cpus=0
    --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
