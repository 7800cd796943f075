"""The example on a Hugging Face model, run on a tiny model of the same architecture with random weights."""

import runpy

import pytest

from shapetune import locks
from tests.service_process import eventually
from tests.sets import EXAMPLES


@pytest.mark.slow
def test_a_model_answers_the_same_before_any_tune_has_run_and_after_all_have(start_service):
    transformers = pytest.importorskip("transformers", reason="needs Hugging Face's transformers")
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    use_kernels = runpy.run_path(str(EXAMPLES / "hugging_face/generate.py"))["use_kernels"]
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=2, **sizes)).eval()

    def logits():
        options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
        return model.generate(torch.tensor([[3, 14, 15, 9, 26]]), min_new_tokens=4, max_new_tokens=4, **options).logits

    expected = logits()
    service = start_service()
    kernels = use_kernels(model, service.client)

    # The worker can neither compile nor time while the cores are taken, so a call that waited would never return.
    with locks.timing_on_the_cpu():
        torch.testing.assert_close(logits(), expected)
        eventually(lambda: {job.set for job in service.client.jobs()} == {"matmul", "rmsnorm"})
        assert service.client.jobs(status="done") == []

    assert all(kernel.wait(120) for kernel in kernels)
    eventually(lambda: {job.status for job in service.client.jobs()} == {"done"}, 120)
    torch.testing.assert_close(logits(), expected)
