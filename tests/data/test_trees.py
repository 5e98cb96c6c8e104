import pytest
from hypothesis import given
from hypothesis import strategies as st

from attn_research import Parsing, UserError, load_run, override, train
from attn_research.text.data import trees
from attn_research.text.data.text import read_aligned
from attn_research.text.data.trees import Tree
from attn_research.text.metrics import brackets
from tests.support import real_data

WORDS = st.sampled_from(["dog", "_x", "-LRB-", ",", "é", "10\u2009mg"])
PHRASES = st.recursive(
    st.builds(Tree, st.sampled_from(["NN", ",", "-LRB-", "PRP$"]), WORDS),
    lambda inner: st.builds(
        Tree, st.sampled_from(["S", "NP"]), st.lists(inner, min_size=1, max_size=3).map(tuple)
    ),
)


def parsed(text):
    return list(trees.parse_trees(text.split("\n"), "file"))


@given(st.lists(PHRASES, min_size=1, max_size=2))
def test_a_tree_survives_linearising_and_printing(phrases):
    tree = Tree("TOP", tuple(phrases))
    assert trees.delinearise(trees.linearise(tree), tree.words()) == tree
    assert parsed(str(tree)) == [tree]
    assert trees.escaped_words(" ".join(tree.words())) == tree.words()


@given(
    st.lists(st.sampled_from([*["(S", "(NP", ")S", ")NP", "_NN", "(", ")", "x", "_", "((", ")("]])),
    st.lists(WORDS, min_size=1),
)
def test_any_output_becomes_a_valid_tree_over_the_words(symbols, words):
    tree = trees.delinearise(" ".join(symbols), words)
    assert tree.words() == words
    assert parsed(str(tree)) == [tree]


def test_function_tags_traces_and_the_outer_bracket_go():
    [tree] = parsed("( (S (NP-SBJ-1 (-NONE- *))\n  (VP=2 (VB go) (-LRB- -LRB-))) )")
    assert str(trees.normalised(tree)) == "(TOP (S (VP (VB go) (-LRB- -LRB-))))"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(S (A b))\n(S (A b)", "line 2: .*never closed"),
        ("(S (A b)))", "line 1: .*outside any tree"),
        ("(S (A b c))", "line 1: .*one word"),
        ("(A " * 500, "limit of 200 levels"),
    ],
    ids=range(4),
)
def test_a_broken_treebank_is_named_with_its_line(text, message):
    with pytest.raises(UserError, match=message):
        parsed(text)


def test_the_scorer_gives_evalbs_figures_on_its_sample():
    folder, counts = real_data("evalb"), []
    rules = brackets.Conventions(
        deleted=brackets.COLLINS.deleted - {"."},
        equal_labels={"TT": "T"},
        equal_words={"this": "This"},
    )
    for lines in read_aligned([folder / "sample.gld", folder / "sample.tst"]):
        gold, guess = (Tree("TOP", tuple(parsed(line))) for line in lines)
        try:
            counts.append(brackets.bracket_counts(gold, guess, rules))
        except brackets.Mismatch:  # EVALB leaves such sentences out of its totals
            continue
    expected = {"recall": 87.76, "precision": 90.53, "f1": 89.12}
    assert brackets.bracket_scores(counts) == pytest.approx(expected, abs=0.005)


def test_punctuation_is_ignored_and_repeated_brackets_count_apart():
    gold, guess = parsed(
        "(TOP (S (NP (NP (N a))) (PRT (P b)) (. .)))\n(S (NP (N a)) (ADVP (P b) (X .)))"
    )
    assert brackets.bracket_counts(gold, guess) == [3, 4, 3]


def test_the_baseline_branches_to_the_right():
    [gold] = parsed("(TOP (S (NP (D a) (N b)) (VP (V c) (NP (D d) (N e)))))")
    baseline = brackets.right_branching(gold)
    assert str(baseline) == "(TOP (S (D a) (NP (N b) (NP (V c) (NP (D d) (N e))))))"
    assert brackets.bracket_counts(gold, baseline) == [2, 4, 4]


@pytest.mark.slow
def test_a_parser_learns_and_writes_trees(config, tmp_path):
    nouns = ["dogs", "cats", "mice", "men"]
    lines = [
        f"( (S (NP-SBJ (N {a})) (VP (V see) (NP (N {b}))) (. .)) )" for a in nouns for b in nouns
    ]
    for split in ("train", "dev"):
        (tmp_path / f"{split}.mrg").write_text("\n".join(lines))
    (tmp_path / ".as-is").touch()  # the parser is only to learn these trees by heart
    changes = {"task": Parsing(), "data.source": str(tmp_path), "train.steps": 150}
    changes |= {"train.checkpoint_every": 150, "decode.extra_length": 20}
    record = train(override(config, changes), out=tmp_path / "run", mesh="data=1")
    assert record.metrics["dev_f1"] == 100
    assert record.metrics["dev_f1_right_branching"] == pytest.approx(200 * 2 / (4 + 3))
    [output] = load_run(tmp_path / "run", mesh="data=1").translate(["mice see (big) owls ."])
    assert parsed(output)[0].words() == ["mice", "see", "-LRB-big-RRB-", "owls", "."]
