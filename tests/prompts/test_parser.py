import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bentwood import BentwoodError, parse
from bentwood.prompts.selection import find_object, named_objects
from bentwood.prompts.tokens import Segment, token_positions
from tests.fixtures import parser_scores as scores

KINDS = {
    "a photo of a red fox, oil painting, 8k, trending on artstation": ["red fox"],
    "((white cat)) and (brown dog:1.3)": ["white cat", "brown dog"],
    "the cat is black and the dog is white": ["cat black", "dog white"],
    "a man in a red hat and a woman with blue hair": ["man red hat", "woman blue hair"],
    "a pair of swans and a pink rose, no humans": ["swans", "pink rose"],
    "a black and white cow next to a red, shiny ball": ["black and white cow", "red, shiny ball"],
    "portrait of a woman, blue eyes, long hair, red dress": ["woman"],
    "a teddy bear and a gold watch": ["teddy bear", "gold watch"],
    "a white cat and a black cat on the left": ["white cat", "black cat"],
    "a striped tiger and a spotted leopard": ["striped tiger", "spotted leopard"],
    "a red <lora:x:0.8> cat and a <cat-toy> dog": ["red cat", "<cat-toy> dog"],
    "a cup of coffee and a slice of cake": ["cup coffee", "cake"],
    "white cat, brown dog, masterpiece": ["white cat", "brown dog"],
    "a girl wearing a coat and red boots walks her dog": ["girl coat red boots", "dog"],
    "a cat and a dog, both fluffy": ["cat", "dog"],
    "a red hat and a blue scarf": ["red hat", "blue scarf"],
    "a lion, a tiger, and a bear in a snowy forest": ["lion", "tiger", "bear"],
    "an orange cat and an orange": ["orange cat", "orange"],
    "a fly and a bee, the fly is green": ["fly green", "bee"],
    "a bear and a crow in the style of Van Gogh and Monet": ["bear", "crow"],
    "A Golden Retriever And A Siamese Cat": ["Golden Retriever", "Siamese Cat"],
    "a cat and a dog rest together on a couch": ["cat", "dog", "couch"],
    "": [],
}


@pytest.mark.parametrize("prompt", KINDS)
def test_kinds_of_prompt(prompt):
    assert [obj.text for obj in parse(prompt)] == KINDS[prompt]


def test_nouns_spans_and_counts():
    cats, dog, birds = parse("Two red Cats, a dog that is white and birds")
    assert (cats.noun, cats.spans, cats.count) == ("Cats", ((4, 12),), 2)
    assert (dog.noun, dog.spans, dog.count) == ("dog", ((16, 19), (28, 33)), 1)
    assert birds.count is None


WORDS = "a the two red cat dog hat and with of no , . ( ) :1.2 is 's photo in by <x> 猫 ² 0 inside"


@given(st.lists(st.sampled_from(WORDS.split()), max_size=14).map(" ".join) | st.text())
def test_any_text_gives_ordered_objects_that_share_no_word(prompt):
    objects = parse(prompt)
    spans = sorted(span for obj in objects for span in obj.spans)
    assert all(a[1] <= b[0] for a, b in zip(spans, spans[1:], strict=False))  # noqa: RUF007
    assert objects == sorted(objects, key=lambda obj: obj.noun_span)
    for obj in objects:
        assert obj.text == " ".join(prompt[a:b] for a, b in obj.spans)
        assert obj.noun in obj.text


def test_an_overlong_prompt_is_refused():
    with pytest.raises(BentwoodError, match="shorten"):
        parse("a cat " * 2000)


def test_named_objects_ignore_case_weights_and_articles():
    prompt = "the cat is black, next to (two Brown:1.2) dogs"
    cat, dogs = named_objects(prompt, ["brown dogs", "a cat + black"])
    assert (cat.noun, cat.text, dogs.noun, dogs.count) == ("cat", "cat black", "dogs", 2)
    assert [obj.text for obj in named_objects("一只猫和一只狗", ["猫", "狗"])] == ["猫", "狗"]


def test_a_name_is_a_whole_word():
    with pytest.raises(BentwoodError, match="not in"):
        named_objects("a caterpillar", ["cat"])


def test_a_key_prefers_the_head_noun():
    objects = parse("a tiger shark and a striped tiger")
    keys = ["tiger", "Shark", "the striped tiger", "lion"]
    assert [find_object(objects, key) for key in keys] == [1, 0, 1, None]


def test_tag_prompts_give_one_object():
    wrong, total = scores.tag_mistakes()
    assert total == 100
    assert len(wrong) <= 2, wrong


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cases", "size", "floor"),
    [(scores.geneval, 553, 0.99), (scores.cc500, 432, 0.99), (scores.coco, 100, 0.9)],
)
def test_public_prompts(shared, cases, size, floor):
    wrong, total = scores.mistakes(cases())
    assert total == size
    assert 1 - len(wrong) / total >= floor, wrong


@pytest.fixture(scope="module")
def clip(shared):
    """The real CLIP tokenizer, from its merges."""
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import CLIPTokenizer

    with gzip.open(shared / "clip/bpe_simple_vocab_16e6.txt.gz", "rt", encoding="utf-8") as file:
        merges = [tuple(line.split()) for line in file.read().split("\n")[1:48895]]
    letters = sorted(ByteLevel.alphabet())
    tokens = [*letters, *(f"{c}</w>" for c in letters), *map("".join, merges)]
    vocab = {token: i for i, token in enumerate([*tokens, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer = CLIPTokenizer(vocab=vocab, merges=merges, model_max_length=77)
    assert tokenizer("a photo of a cat").input_ids == [49406, 320, 1125, 539, 320, 2368, 49407]
    return tokenizer


@pytest.mark.slow
def test_positions_in_the_real_tokenizer(clip):
    odd = ["🐯  an  iridescent axolotl &\na naïve Pokémon", "a cat’s tail and a dog"]  # noqa: RUF001
    for prompt in [*KINDS, *odd, *(caption for caption, _ in scores.coco())]:
        objects, ids = parse(prompt), clip(prompt).input_ids
        positions = token_positions(Segment(clip, 77), prompt, [obj.spans for obj in objects])
        for obj, own in zip(objects, positions, strict=True):
            assert [ids[p] for p in own] == clip(obj.text, add_special_tokens=False).input_ids


@pytest.mark.parametrize("prompt", ["a red cat and a blue dog", "white cat, a dog that is brown"])
def test_positions_survive_a_chat_template(shared, prompt):
    from transformers import AutoTokenizer

    def templated(text):
        message = [{"role": "user", "content": text}]
        return tokenizer.apply_chat_template(message, tokenize=False, add_generation_prompt=True)

    tokenizer, objects = AutoTokenizer.from_pretrained(shared / "qwen_tokenizer"), parse(prompt)
    ids, segment = (
        tokenizer(templated(prompt)).input_ids,
        Segment(tokenizer, 512, rewrite=templated),
    )
    positions = token_positions(segment, prompt, [obj.spans for obj in objects])
    found = [tokenizer.decode([ids[p] for p in tokens]).strip() for tokens in positions]
    assert found == [obj.text for obj in objects]
