"""Finds the sentences that mean most nearly what a question does: python examples/sentence_search.py [QUESTION...]"""

import sys

import numpy as np
from tokenizers import CompiledTokenizer, Padding, Tokenizer

import clinfer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "Knead the dough, let it rise, and put it in a hot oven.",
    "The night train to the coast leaves from platform nine.",
    "A graphics card runs thousands of small programs at once.",
    "Tomatoes want full sun and regular watering.",
    "Interest rates rose for the third month in a row.",
    "The cat slept all afternoon on the warm windowsill.",
    "Keep data in the cache, and a program speeds up.",
    "Pack a raincoat: storms are forecast for the weekend.",
]
QUESTIONS = ["How can I make my code faster?", "What will the weather be like?"]


def embed(session: clinfer.InferenceSession, tokenizer: CompiledTokenizer, texts: list[str]) -> np.ndarray:
    """A unit vector for each text: the direction of the sum of its tokens' vectors."""
    encodings = tokenizer.encode_batch(texts, padding=Padding())
    tokens, mask = np.array([each.ids for each in encodings]), np.array([each.attention_mask for each in encodings])
    (hidden,) = session.run(None, {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * tokens})
    sums = (hidden * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main(questions: list[str]) -> None:
    session = clinfer.InferenceSession(f"hf:{REPOSITORY}/onnx/model.onnx")
    tokenizer = Tokenizer.from_pretrained(REPOSITORY).compile()
    print(f"Running on {session.device.name} ({session.device.kind}, {session.device.platform})")

    similarities = embed(session, tokenizer, questions) @ embed(session, tokenizer, SENTENCES).T
    for question, scores in zip(questions, similarities, strict=True):
        print(f"\n{question}")
        for best in np.argsort(-scores)[:3]:
            print(f"  {scores[best]:.2f}  {SENTENCES[best]}")


if __name__ == "__main__":
    try:
        main(sys.argv[1:] or QUESTIONS)
    except clinfer.Error as failure:
        sys.exit(str(failure))
