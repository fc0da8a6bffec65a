"""Prompt tokens that a KV connector loads are counted once, and apart from local prefix hits."""

import pytest
from vllm.config import KVTransferConfig
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1, KVConnectorMetadata

from tests.recorder.rig import Engine, prompts

LOADED = 160


class Connector(KVConnectorBase_V1):
    """Holds the start of every prompt."""

    asynchronous, scheduler = False, None

    def get_num_new_matched_tokens(self, request, num_computed_tokens):
        tokens = max(LOADED - num_computed_tokens, 0)
        return tokens, self.asynchronous and tokens > 0

    def update_state_after_alloc(self, request, blocks, num_external_tokens):
        if self.asynchronous and num_external_tokens:  # as a worker would report
            self.scheduler.finished_recving_kv_req_ids.add(request.request_id)

    def build_connector_meta(self, scheduler_output):
        return KVConnectorMetadata()

    def nothing(self, *args, **kwargs):
        pass

    start_load_kv = wait_for_layer_load = save_kv_layer = wait_for_save = nothing


@pytest.mark.parametrize("log_stats", [True, False])
@pytest.mark.parametrize("asynchronous", [True, False])
def test_loaded_tokens_complete_the_prompts(tmp_path, warnings, log_stats, asynchronous):
    transfer = KVTransferConfig(kv_connector="Connector", kv_connector_module_path=__name__, kv_role="kv_both")
    load = prompts(10, 600)
    engine = Engine(tmp_path, log_stats=log_stats, kv_transfer_config=transfer, disable_hybrid_kv_cache_manager=True)
    engine.scheduler.connector.asynchronous, engine.scheduler.connector.scheduler = asynchronous, engine.scheduler
    header, steps = engine.serve(load).serve(load[:1]).finish()
    local, external = (sum(step["prefix"][kind]["hits"] for step in steps) for kind in ("local", "external"))
    assert (header["kv_connector"], external, warnings) == (True, LOADED * len(load), [])
    assert local == (len(load[0]) - 1) // 16 * 16
    assert sum(step["prefill_tokens"] for step in steps) + local + external == sum(map(len, load)) + len(load[0])
