import jaxtyping
import numpy as np
import pytest

from attn_research.layers import Context, Places, Plain
from attn_research.layers.loss import cross_entropy
from attn_research.parts import shift
from attn_research.text.decoding.method import top_k
from tests import shapes

pytestmark = pytest.mark.skipif(not shapes.ENFORCED, reason="needs beartype")
PLACES = Places(np.array([[0, 1]]), np.array([[1, 1]]))
Q = np.zeros((1, 1, 2, 4), np.float32)


@pytest.mark.parametrize(
    "call",
    [
        lambda: cross_entropy(np.zeros((2, 3, 5)), np.zeros((1, 3), int)),  # it would broadcast
        lambda: Plain().attend({}, Q, Q, Q.repeat(2, 1), Context(PLACES, PLACES, 1.0)),
        lambda: shift(np.zeros((1, 2), int), np.zeros(1), PLACES),
        lambda: top_k(np.float32(0), 1),
    ],
)
def test_an_argument_of_the_wrong_shape_or_type_fails(call):
    with pytest.raises(jaxtyping.TypeCheckError, match="checking the parameters"):
        call()


def test_a_result_of_the_wrong_shape_fails():
    context = Context(PLACES, PLACES, 1.0, bias=lambda query, key: np.zeros((3, 2, 2)))
    with pytest.raises(jaxtyping.TypeCheckError, match="checking the return value"):
        context.logits(Q, Q)
