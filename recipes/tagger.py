"""Fine-tune E5's lower layers into the parser's tagger: `python -m recipes.tagger`.

It reads `../shared`. A sixteenth of the labelled prompts is kept back, to choose the parser's
thresholds on.
"""

import random
import time
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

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

ENCODER = "intfloat/e5-small-v2"  # its upper layers serve retrieval, and know less grammar
FROZEN = 2  # layers
BATCH = 480  # pieces
RATE, HEAD_RATE, WARM_UP = 1.5e-4, 1e-3, 100
MASKED = 0.04  # the share of pieces that are hidden, so that grammar is learned and not only words


class Stage(NamedTuple):
    files: str  # a pattern, among the labels
    epochs: int
    composed: int  # prompts an epoch
    decays: bool


STAGES = Stage("*.txt", 2, 2600, decays=False), Stage("**/*.txt", 3, 2000, decays=True)


def split(pattern: str) -> tuple[list[Labelled], list[Labelled]]:
    """The labelled prompts to train on, and those kept back."""
    files = sorted(set(LABELS.glob(pattern)) - {LABELS / "styles.txt"})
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

    def links(self) -> Tensor:
        """(words, words): a word may link to its subject's earlier words, and to its noun."""
        places, nouns = torch.arange(len(self.words)), torch.tensor(self.nouns)[self.owners]
        named = torch.from_numpy(tagger.repeats(self.words))[places, nouns]
        order = places + len(places) * ~named  # the noun, its repeats, the rest: so no link loops
        order[self.nouns] = -1
        return (self.owners[:, None] == self.owners) & (order < order[:, None])

    def loss(self, pieces: Tensor) -> Tensor:
        outputs = self.pooling @ pieces[: len(self.ids)]
        loss = cross_entropy(outputs[:, tagger.ROLES], self.roles, reduction="sum")
        if self.nouns:
            bound = self.roles == Role.BOUND
            logits = tagger.owner_logits(outputs, self.words, self.nouns)
            loss = loss + cross_entropy(logits[bound], self.owners[bound], reduction="sum")
            links = tagger.link_logits(outputs, self.words)[bound].log_softmax(1)
            loss = loss - links.masked_fill(~self.links()[bound], -1e4).logsumexp(1).sum()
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


def pretrained() -> tuple[BertModel, nn.Linear, str]:
    """The encoder, a new head, and the vocabulary. Pieces of other scripts go, to save room."""
    torch.manual_seed(0)
    pieces = AutoTokenizer.from_pretrained(ENCODER).get_vocab()
    kept = [p for p in sorted(pieces, key=pieces.get) if max(p) < "\u0250" or p in "—–"]  # noqa: RUF001
    kept = [piece for piece in kept if not piece.startswith("[unused")]
    encoder = BertModel.from_pretrained(
        ENCODER,
        add_pooling_layer=False,
        num_hidden_layers=tagger.LAYERS,
        hidden_act="gelu_pytorch_tanh",
        attention_probs_dropout_prob=0.0,
    )
    table = encoder.get_input_embeddings().weight[[pieces[piece] for piece in kept]]
    encoder.set_input_embeddings(nn.Embedding.from_pretrained(table.detach()))
    head = nn.Linear(encoder.config.hidden_size, tagger.LINK.stop)
    return encoder, head, "\n".join(kept)


def save(encoder: nn.Module, head: nn.Module, vocabulary: str) -> None:
    weights = {**encoder.state_dict(), **head.state_dict(prefix="head.")}
    for name, matrix in list(weights.items()):
        if matrix.ndim == 2 and len(matrix) > 2:
            scale = weights[f"{name}.scale"] = matrix.abs().amax(1, keepdim=True) / 127
            weights[name] = (matrix / scale).round().to(torch.int8)
    save_file(weights, tagger.WEIGHTS, {"vocabulary": vocabulary})


def train(encoder: BertModel, head: nn.Linear, vocabulary: str, stage: Stage) -> None:
    random.seed(STAGES.index(stage))
    torch.manual_seed(STAGES.index(stage))
    tokenizer, (real, _) = tagger.tokenizer_of(vocabulary), split(stage.files)
    composer, steps = Composer(real), []
    for _ in range(stage.epochs):
        prompts = [*map(composer.varied, real), *islice(composer.composed(), stage.composed)]
        examples = [Example(tokenizer, *prompt) for prompt in prompts if prompt[0].strip()]
        epoch = list(batches([example for example in examples if example.words]))
        steps += random.sample(epoch, len(epoch))

    encoder.train()
    for frozen in (encoder.embeddings, encoder.encoder.layer[:FROZEN]):
        frozen.requires_grad_(False).eval()  # unseen words keep their places
    trained = [p for p in encoder.parameters() if p.requires_grad]
    groups = [{"params": trained, "lr": RATE}, {"params": head.parameters(), "lr": HEAD_RATE}]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
    horizon = len(steps) * (1 if stage.decays else 2)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda done: warm_and_decay(done, horizon, WARM_UP)
    )
    started, total = time.monotonic(), 0.0
    for step, batch in enumerate(steps, 1):
        ids = nn.utils.rnn.pad_sequence([torch.tensor(x.ids) for x in batch], batch_first=True)
        masked = ids.masked_fill(torch.rand(ids.shape) < MASKED, tokenizer.token_to_id("[MASK]"))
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


def main() -> None:
    model = pretrained()
    for stage in STAGES:
        train(*model, stage)
    save(*model)


if __name__ == "__main__":
    main()
