"""Fine-tune MiniLM into the parser's tagger: `python -m recipes.tagger`. It reads `../shared`.

A sixteenth of the labelled prompts is kept back, to choose the parser's thresholds on.
"""

import random
import time
import zlib
from collections.abc import Iterator
from itertools import islice

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from transformers import AutoTokenizer, BertModel

from bentwood.prompts import tagger
from bentwood.prompts.structure import outline_of
from bentwood.prompts.tagger import Role
from bentwood.training.optimisers import warm_and_decay
from recipes.composed import LABELS, Composer, Labelled
from recipes.labelled import lines_of, read_line

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
EPOCHS, COMPOSED, BATCH = 6, 2800, 480  # composed prompts an epoch, and pieces a batch
RATE, HEAD_RATE = 1.5e-4, 1e-3
MASKED = 0.04  # the share of pieces that are hidden, so that grammar is learned and not only words


def split() -> tuple[list[Labelled], list[Labelled]]:
    """The labelled prompts to train on, and those kept back."""
    files = sorted(set(LABELS.glob("*.txt")) - {LABELS / "styles.txt"})
    lines = [line for file in files for line in lines_of(file)]
    parts: tuple[list[Labelled], list[Labelled]] = [], []
    for line in lines:
        parts[zlib.crc32(line.encode()) % 16 == 0].append(read_line(line))
    return parts


class Example:
    def __init__(self, tokenizer: object, prompt: str, subjects: list) -> None:
        words = outline_of(prompt).words
        self.ids, pooling = tagger.pieces_of(tokenizer, words)
        self.pooling, words = torch.from_numpy(pooling), words[: len(pooling)]
        self.words = words
        subjects = sorted((s for s in subjects if s.head in words), key=lambda s: s.head.start)
        self.nouns = [words.index(s.head) for s in subjects]
        self.plural = torch.tensor([float(s.plural) for s in subjects])
        owners = {word: index for index, s in enumerate(subjects) for word in s.words}
        self.owners = torch.tensor([owners.get(word, -1) for word in words])
        self.roles = torch.where(self.owners < 0, Role.NONE, Role.BOUND)
        for noun, subject in zip(self.nouns, subjects, strict=True):
            self.roles[noun] = Role.MAIN if subject.main else Role.MINOR

    def loss(self, pieces: Tensor) -> Tensor:
        outputs = self.pooling @ pieces[: len(self.ids)]
        loss = cross_entropy(outputs[:, tagger.ROLES], self.roles, reduction="sum")
        if self.nouns:
            bound = self.roles == Role.BOUND
            logits = tagger.owner_logits(outputs, self.words, self.nouns)
            loss = loss + cross_entropy(logits[bound], self.owners[bound], reduction="sum")
            plural = outputs[self.nouns, tagger.PLURAL]
            loss = loss + binary_cross_entropy_with_logits(plural, self.plural, reduction="sum")
        return loss


def batches(examples: list[Example]) -> Iterator[list[Example]]:
    """Of like length, so that little is padding."""
    batch: list[Example] = []
    for example in sorted(examples, key=lambda example: len(example.ids)):
        batch.append(example)
        if len(batch) * len(example.ids) >= BATCH:
            yield batch
            batch = []


def save(encoder: nn.Module, head: nn.Module, vocabulary: str) -> None:
    weights = {**encoder.state_dict(), **head.state_dict(prefix="head.")}
    for name, matrix in list(weights.items()):
        if matrix.ndim == 2 and len(matrix) > 2:
            scale = weights[f"{name}.scale"] = matrix.abs().amax(1, keepdim=True) / 127
            weights[name] = (matrix / scale).round().to(torch.int8)
    save_file(weights, tagger.WEIGHTS, {"vocabulary": vocabulary})


def main() -> None:
    random.seed(0)
    torch.manual_seed(0)
    pieces = AutoTokenizer.from_pretrained(ENCODER).get_vocab()
    vocabulary = "\n".join(sorted(pieces, key=pieces.get))
    tokenizer, (real, _) = tagger.tokenizer_of(vocabulary), split()
    composer, steps = Composer(real), []
    for _ in range(EPOCHS):
        prompts = [*map(composer.varied, real), *islice(composer.composed(), COMPOSED)]
        examples = [Example(tokenizer, *prompt) for prompt in prompts if prompt[0].strip()]
        epoch = list(batches([example for example in examples if example.words]))
        steps += random.sample(epoch, len(epoch))

    options = {"hidden_act": "gelu_pytorch_tanh", "attention_probs_dropout_prob": 0.0}
    encoder = BertModel.from_pretrained(ENCODER, add_pooling_layer=False, **options).train()
    encoder.embeddings.word_embeddings.requires_grad_(False)  # unseen words keep their places
    head = nn.Linear(encoder.config.hidden_size, tagger.KEY.stop)
    trained = [p for p in encoder.parameters() if p.requires_grad]
    groups = [{"params": trained, "lr": RATE}, {"params": head.parameters(), "lr": HEAD_RATE}]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda done: warm_and_decay(done, len(steps), 100)
    )
    started, total = time.monotonic(), 0.0
    for step, batch in enumerate(steps, 1):
        ids = nn.utils.rnn.pad_sequence([torch.tensor(x.ids) for x in batch], batch_first=True)
        masked = ids.masked_fill(torch.rand(ids.shape) < MASKED, pieces["[MASK]"])
        outputs = head(encoder(masked, attention_mask=ids > 0).last_hidden_state)
        loss = sum(x.loss(own) for x, own in zip(batch, outputs, strict=True)) / BATCH
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_([*trained, *head.parameters()], 1.0)
        optimiser.step()
        schedule.step()
        total += loss.item()
        if step % 100 == 0 or step == len(steps):
            seconds = time.monotonic() - started
            print(f"tagger {step}/{len(steps)} loss {total / 100:.4f} {seconds:.0f}s", flush=True)
            total = 0.0
    save(encoder, head, vocabulary)


if __name__ == "__main__":
    main()
