# One audit on a cluster of its own, for KubeRay 1.7. Replace the image, the bucket and the spot label, then:
#   kubectl create secret generic inferaudit-aws --from-env-file=aws.env
#   kubectl apply --filename cluster/rayjob.yaml
# aws.env holds AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and, for other stores, AWS_ENDPOINT_URL.
# Read the verdict from --output: Kubernetes shows any exit code but 0 as a failed job.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: inferaudit-regime
spec:
  entrypoint: >-
    inferaudit regime
    --run-root s3://my-bucket/sweep
    --output s3://my-bucket/audits/regime.json
    --work-dir s3://my-bucket/work
  # A retry would also repeat an audit that the data failed. To resume, create the job again.
  backoffLimit: 0
  # Six hours, the wait for machines included. Then the job fails and its cluster goes; the work directory stays.
  activeDeadlineSeconds: 21600
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    # The operator makes and injects a token only when both of these are set.
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # The head runs the driver and no tasks.
      template:
        spec:
          # Losing the head ends the job, so it stays off spot machines.
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms:
                  - matchExpressions:
                      - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
          containers:
            - name: ray-head
              image: registry.example.com/inferaudit:latest
              envFrom:
                - secretRef:
                    name: inferaudit-aws
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: spot
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            # Preferred, so that the job still runs when there are no spot machines.
            affinity:
              nodeAffinity:
                preferredDuringSchedulingIgnoredDuringExecution:
                  - weight: 100
                    preference:
                      matchExpressions:
                        - {key: eks.amazonaws.com/capacityType, operator: In, values: [SPOT]}
            containers:
              - name: ray-worker
                image: registry.example.com/inferaudit:latest
                envFrom:
                  - secretRef:
                      name: inferaudit-aws
                resources:
                  requests: {cpu: "7", memory: 24Gi}
                  limits: {cpu: "7", memory: 24Gi}
