import dataclasses
import logging
import types

import jax
import numpy as np
import pytest

from attn_research import DecodeConfig, LanguageModelling, Translation, UserError, parts
from attn_research.layers import Learned, Rotary
from attn_research.layers.tokens import Tokens
from attn_research.text.data.tokenizer import BOS, EOS, PAD, Tokenizer
from attn_research.text.decoding import engine, shapes, stepping
from attn_research.text.decoding.beam import BeamSearch
from attn_research.text.decoding.programs import programs_for
from attn_research.text.decoding.sampling import Sampling
from attn_research.text.decoding.shapes import Request
from attn_research.text.decoding.text_model import TextModel
from attn_research.training.mesh import Layout
from tests.support import PAIRS, random_model

TOKENIZER = Tokenizer.train([x for pair in PAIRS for x in pair], vocab_size=500, unit="subword")
LINES = [source for source, _ in PAIRS[:7]] + ["A", " ".join(source for source, _ in PAIRS[:3])]
HYBRID = (parts.LayerOverride(), parts.LayerOverride(mixer=parts.GatedDeltaNet(taps=2)))


def text_model(task=None, mesh="data=1", decode=None, **changes):
    model, params = random_model(
        TOKENIZER.vocab_size, **{"layers": 1, "tie_output": False} | changes
    )
    return TextModel(
        model=model,
        params=params,
        decode=decode or DecodeConfig(extra_length=3, max_source_length=64),
        layout=Layout.of(mesh),
        **(task or Translation()).text_settings(TOKENIZER),
    )


def favouring(*tokens):
    """A model that wants these tokens, in this order, whatever it reads."""
    model = text_model()
    norm = model.params["decoder"]["blocks_0"]["feed_forward_norm"]
    norm["scale"][:], norm["bias"][:] = 0, 1
    for rank, token in enumerate(tokens):
        model.params["output"][token] = 3 - 0.3 * rank
    return model


def test_text_does_not_depend_on_batch_size_order_company_or_mesh():
    model = text_model()
    expected = model.translate(LINES, batch_size=64)
    assert len(set(expected)) > 5
    assert model.translate(LINES[::-1], batch_size=3) == expected[::-1]
    assert [model.translate([line])[0] for line in LINES] == expected
    assert text_model(mesh="data=2,fsdp=2,tensor=2").translate(LINES[:7]) == expected[:7]


@pytest.mark.parametrize("changes", [{}, {"decoder_only": True, "positions": Rotary()}])
def test_cached_beams_score_as_the_full_pass_does_up_to_the_last_slot(changes):
    model = text_model(layers=2, **changes)
    sources = [[], []] if changes else [[*range(300, 331), EOS], [310, EOS]]
    prompts = [[BOS, *range(400, 431)], [BOS, 400]]
    requests = [Request(*both, 32, False) for both in zip(sources, prompts, strict=True)]
    method = BeamSearch(beam=3, n_best=3, alpha=3.0)
    found = model.engine.search(model.params, requests, method, batch_size=2)
    assert [len(result.ids) for result in found[0]] == [32] * 3
    forward = jax.jit(model.model.apply)
    for request, results in zip(requests, found, strict=True):
        for result in results:
            ids = request.prompt + result.ids + [EOS] * result.ended
            source = None if changes else Tokens.padded([request.source], 32)
            logits = forward({"params": model.params}, Tokens.padded([ids], 64), source)[0]
            log_probs, new = (
                np.asarray(jax.nn.log_softmax(logits)),
                range(len(request.prompt), len(ids)),
            )
            total = sum(log_probs[n - 1, ids[n]] for n in new)
            assert result.score == pytest.approx(total / ((5 + len(new)) / 6) ** 3, rel=1e-4)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (BeamSearch(beam=3, n_best=2), {"layers": 2, "pattern": HYBRID}),
        (Sampling(temperature=1), {"mesh": "data=2"}),
    ],
)
def test_regrouping_and_growing_caches_change_no_result_and_save_steps(
    method, settings, monkeypatch
):
    """Every batch has a long output, so it is only by closing up that any can stop early."""
    model, caps = text_model(**settings), [3, 5, 9, 12] * 11 + [3, 20, 9, 30]
    requests = [Request([300 + n] * cap, [BOS], cap, False, n) for n, cap in enumerate(caps)]
    expected = model.engine.search(model.params, requests, method, batch_size=64)
    seen, merge = [], stepping._merge_groups

    def watch(programs, groups):
        slots = groups[0].search.start.state.cache[0].keys.shape[2]
        seen.append((len(groups), len(groups[0].owners), slots))
        merge(programs, groups)

    monkeypatch.setattr(stepping, "_merge_groups", watch)
    monkeypatch.setattr(engine, "_WORTH_COMPILING", 0)
    monkeypatch.setattr(engine, "_WORTH_REGROUPING", 0)
    monkeypatch.setattr(shapes, "sorted", lambda numbers, key: list(numbers), raising=False)
    found = model.engine.search(model.params, requests, method, batch_size=16)
    assert [[x.ids for x in best] for best in found] == [[x.ids for x in best] for best in expected]
    assert [x[0].score for x in found] == pytest.approx([x[0].score for x in expected], rel=1e-4)
    assert [*dict.fromkeys(seen)] == [
        (3, 16, 16),
        (2, 16, 16),
        (1, 16, 16),
        (1, 4, 16),
        (1, 4, 32),
    ]


@pytest.mark.parametrize(
    ("method", "mesh", "changes"),
    [
        (BeamSearch(beam=2, n_best=2), "data=2", {}),
        (Sampling(temperature=1), "data=1", {"decoder_only": True}),
    ],
)
def test_an_accelerator_finds_the_same_with_one_program_and_one_call_a_batch(
    method, mesh, changes, monkeypatch
):
    model, lengths = text_model(mesh=mesh, **changes), [3, 40, 9, 12] * 5
    model.params["output"][EOS] *= 4
    texts = [[300 + n] * length for n, length in enumerate(lengths)]
    sides = [([], [BOS, *text]) if changes else (text, [BOS]) for text in texts]
    requests = [Request(*both, 4 + n, False, n) for n, both in enumerate(sides)]
    monkeypatch.setattr(engine, "_WORTH_REGROUPING", 0)
    expected = model.engine.search(model.params, requests, method, batch_size=64)

    programs, calls = programs_for(model.model, model.layout, model.engine.special, method), []
    whole = programs.whole

    def watch(params, inputs, steps):
        calls.append((jax.tree.map(np.shape, jax.tree.leaves(inputs)), steps))
        return whole(params, inputs, steps)

    monkeypatch.setattr(programs, "whole", watch)
    monkeypatch.delattr(programs, "advance")
    monkeypatch.setattr(engine, "_on_accelerator", lambda layout: True)
    found = model.engine.search(model.params, requests, method, batch_size=1)
    assert calls == calls[:1] * (3 if changes else 2)
    assert {best.ended for best, *_ in expected} == {True, False}
    for results, wanted in zip(found, expected, strict=True):
        assert results == [x._replace(score=pytest.approx(x.score, rel=1e-4)) for x in wanted]


@dataclasses.dataclass(frozen=True)
class SumOfInputs(parts.Mixer):
    """Keeps what it has read in a plain array, which no search could widen."""

    def build(self, layer):
        def mix(x, state):
            past = jax.lax.dynamic_update_slice_in_dim(state[0], x, state[1], 1)
            return past.sum(1, keepdims=True) + 0 * x, (past, state[1] + x.shape[1])

        return mix

    def empty_state(self, layer, *, batch, length):
        return jax.numpy.zeros((batch, length, layer.config.d_model)), jax.numpy.int32(0)


def test_a_state_that_cannot_be_widened_has_its_whole_length_from_the_start(monkeypatch):
    model = text_model(mixer=SumOfInputs(), decoder_only=True)
    requests = [Request([], [BOS], 30, False)]
    [[expected]] = model.engine.search(model.params, requests, Sampling(), batch_size=1)
    monkeypatch.setattr(engine, "_WORTH_COMPILING", 0)
    monkeypatch.setattr(engine, "_WORTH_REGROUPING", 0)
    [[found]] = model.engine.search(model.params, requests, Sampling(), batch_size=1)
    assert len(found.ids) == 30
    assert found == expected._replace(score=pytest.approx(expected.score, rel=1e-5))


def test_a_vocabulary_of_ones_own_suppresses_tokens():
    shared = {key: getattr(TOKENIZER, key) for key in ("bos", "eos", "blank", "encode", "decode")}
    own = types.SimpleNamespace(**shared, suppressed=TOKENIZER.suppressed)
    model = dataclasses.replace(favouring(PAD, 300), vocabulary=own)
    assert set(model.search(["A"], beam=1)[0][0].ids) == {300}


def test_blank_lines_keep_their_places_and_no_source_is_cut(caplog):
    model = text_model()
    outputs = model.translate(["", LINES[0], " \t", "dog " * 63, ""], first_line=11)
    assert [bool(output) for output in outputs] == [False, True, False, True, False]
    with pytest.raises(UserError, match="line 12 has 64 tokens, and the model reads 63"):
        model.translate(["", "dog " * 64], first_line=11)
    assert "stopped at the cap of the source's length + 3: line" in caplog.text
    assert model.translate([]) == []


def test_a_line_feed_in_the_output_does_not_add_a_line():
    line_feed = TOKENIZER.encode(["\n"])[0][-1]
    model, prefix = favouring(line_feed), "Hund"
    assert "\n" in model.generate(["A"], prefix=prefix)[0]
    line_or_word = dataclasses.replace(model, render=lambda _, output: f"{prefix}{output}{prefix}")
    assert len(line_or_word.translate(["A"], beam=1)[0].splitlines()) == 1


@pytest.mark.parametrize("beam", [1, 4])
def test_a_model_that_favours_padding_eos_or_spaces_still_says_something(beam):
    space = TOKENIZER.encode(["\n"])[0][0]
    for wanted in ((PAD, EOS), (space, EOS)):
        [[best]] = favouring(*wanted).search(["A"], beam=beam)
        assert best.text.strip()


def test_a_learned_table_limits_the_input_and_ends_the_output(caplog):
    model = text_model(positions=Learned(8))
    [[best]] = model.search(["dog " * 7], beam=1)
    assert np.isfinite(best.score)
    with pytest.raises(UserError, match="8 tokens, and the model reads 7"):
        model.search(["dog " * 8], beam=1)
    assert "context limit of 8 tokens" in caplog.text


def test_a_forced_prefix_starts_the_output():
    outputs = text_model().generate(LINES[:2], prefix=["Der Hund sieht", "Eine"], max_tokens=2)
    assert outputs[0].startswith("Der Hund sieht")
    assert outputs[1].startswith("Eine")


@pytest.mark.gpu
def test_a_language_model_continues_unequal_prompts_as_it_does_each_alone(caplog):
    model = text_model(LanguageModelling(), decoder_only=True, positions=Learned(20))
    prompts = ["The dog sees\nthe cat", "A man"]
    together = model.generate(prompts, max_tokens=6)
    assert together == [model.generate([prompt], max_tokens=6)[0] for prompt in prompts]
    assert model.vocabulary.decode(model.encode(prompts)[0]) == prompts[0]
    assert not caplog.records

    first, again, other = (
        model.generate(prompts[1:] * 2, max_tokens=6, temperature=1, top_k=9, seed=n)
        for n in (1, 1, 2)
    )
    assert first == again != other
    assert first[0] != first[1]
    with caplog.at_level(logging.WARNING):
        assert model.generate(prompts[:1], max_tokens=30)[0].startswith(
            together[0].rstrip("\ufffd")
        )
    assert "context limit of 20 tokens" in caplog.text
    with pytest.raises(UserError, match="context is 20"):
        model.generate(["dog " * 30])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.translate("one string"), "list of texts"),
        (lambda model: model.translate([None]), "Unicode text"),
        (lambda model: model.translate(["A"], beam=0), "beam must be"),
        (lambda model: model.generate(["A"], top_k=5), "temperature above 0"),
        (lambda model: model.generate(["A"], temperature=-1), "temperature"),
        (lambda model: model.search(["A"], n_best=5), "n_best"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(UserError, match=message):
        call(text_model())
