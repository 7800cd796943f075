"""Generate text with a Hugging Face model whose layers call the built-in kernels, and never wait for a tune.

pip install torch transformers
shapetune serve &
python examples/hugging_face/generate.py
"""

import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import shapetune as st

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France, and what is it known for?"


def use_kernels(model, client):
    """Have a Llama model's linear layers and norms call the built-in kernels. Returns the kernels."""
    # Until a shape has a winner, its calls run the set's reference, and a worker tunes it meanwhile.
    matmul = client.kernel("matmul", on_miss="fallback")
    rmsnorm = client.kernel("rmsnorm", on_miss="fallback")
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear) and layer.bias is None:
            layer.forward = lambda x, layer=layer: matmul(x, layer.weight.T)
        elif isinstance(layer, LlamaRMSNorm):
            layer.forward = lambda x, layer=layer: rmsnorm(x, layer.weight, eps=layer.variance_epsilon)
    return matmul, rmsnorm


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).to(device)
    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt").to(device)

    def answer(label):
        started = time.perf_counter()
        tokens = model.generate(**prompt, max_new_tokens=24, do_sample=False)
        text = tokenizer.decode(tokens[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
        print(f"{label} ({time.perf_counter() - started:.1f} s): {text}")
        return text

    plain = answer("The plain model")
    kernels = use_kernels(model, st.Client())
    while_tuning = answer("While the workers tune")
    for kernel in kernels:
        kernel.wait()  # only to show the winners at work: a server would go on answering
    tuned = answer("With the winners")
    print("The same text:", plain == while_tuning == tuned)


if __name__ == "__main__":
    main()
