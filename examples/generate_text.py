"""An answer from a language model, printed as it is made.

pip install gguf huggingface_hub jinja2 ml_dtypes safetensors 'tokenizers<1'
python examples/generate_text.py "Why is the sky blue?"
"""

import sys

import aneext

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main() -> None:
    model = aneext.llm.load(MODEL)
    for piece in model.chat(" ".join(sys.argv[1:]) or "Why is the sky blue?", 64, temperature=0):
        print(piece, end="", flush=True)
    print()


if __name__ == "__main__":
    main()
