"""Parts against the models in `transformers` that have them, in logits and gradients.

Our weights are handed to theirs as PyTorch tensors, so their gradients come back under our names.
"""

import jax
import numpy as np
import optax
import pytest

from attn_research import OptimizerConfig, TrainConfig, override, parts
from attn_research.layers import ALiBi, NoPositions, Rotary, Window
from attn_research.layers.tokens import Batch, Tokens
from attn_research.parts.catalogue import CATALOGUE
from attn_research.testing.probe import Slots
from attn_research.text.objective import NextToken
from attn_research.training.step import Recipe, TrainState
from tests.support import VOCAB, assert_close, random_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

ROWS = [np.random.default_rng(n).integers(0, VOCAB, n).tolist() for n in (10, 7)]
INPUTS = Tokens.padded([row[:-1] for row in ROWS])
BATCH = Batch(INPUTS, Tokens.padded([row[1:] for row in ROWS]).ids, np.float32(INPUTS.segments))
ROPE = {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 1.0}
OUR_LLAMA = {
    **{"d_model": 32, "heads": 4, "kv_heads": 2, "d_k": 8, "d_v": 8, "positions": Rotary(100.0)},
    **{"norm": "rms", "pre_norm": True, "activation": "silu", "gated": True, "biases": False},
    **{"decoder_only": True, "scale_embeddings": False, "tie_output": False},
}
THEIR_LLAMA = {
    **{"hidden_size": 32, "intermediate_size": 20, "num_hidden_layers": 2, "rms_norm_eps": 1e-6},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "rope_parameters": ROPE},
}
NORMS = {"input_layernorm": "self_attention_norm", "post_attention_layernorm": "feed_forward_norm"}


def ours(**changes):
    return random_model(**OUR_LLAMA | changes)


def with_row(name):
    """The catalogue's change itself, on Llama's block."""
    return random_model(**vars(override(Slots(model=ours()[0].config), CATALOGUE[name]).model))


def theirs(kind, base=THEIR_LLAMA, **changes):
    common = {"vocab_size": VOCAB, "tie_word_embeddings": False, "use_cache": False}
    tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"))
    config = transformers.AutoConfig.for_model(kind, **base | common | tokens | changes)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def under(prefix, weights):
    return {f"{prefix}.{name}": x for name, x in weights.items()}


def linear(name, p, order=lambda x: x):
    bias = {f"{name}.bias": order(p["bias"])} if "bias" in p else {}
    return {f"{name}.weight": order(p["kernel"]).T} | bias


def halves(x):
    """Rotary turns neighbours here, and i with i + d_k/2 there."""
    return x.unflatten(-1, (-1, 4, 2)).transpose(-1, -2).flatten(-3)


def attention(p):
    weights = linear("q_proj", p["query"], halves) | linear("k_proj", p["key"], halves)
    return under("self_attn", weights | linear("v_proj", p["value"]) | linear("o_proj", p["out"]))


def mlp(p):
    if "gate" in p:
        first = linear("gate_proj", p["hidden"]) | linear("up_proj", p["gate"])
    else:
        first = linear("up_proj", p["hidden"])
    return under("mlp", first | linear("down_proj", p["out"]))


def llama(params, attention=attention, mlp=mlp, norms=NORMS, offset=0, final="norm"):
    """`offset` is 1 where a norm scales by 1 + w."""
    stack = params["decoder"]
    weights = {"embed_tokens.weight": params["embedding"]}
    weights[f"{final}.weight"] = stack["final_norm"]["scale"] - offset
    for n in range(2):
        p = stack[f"blocks_{n}"]
        scales = {f"{name}.weight": p[own]["scale"] - offset for name, own in norms.items()}
        layer = attention(p["self_attention"]) | mlp(p["feed_forward"]) | scales
        weights |= under(f"layers.{n}", layer)
    return under("model", weights) | {"lm_head.weight": params.get("output", params["embedding"])}


def compare(model, params, reference, rename, *, loss=None, extra=None, tuned=(), **options):
    """With `tuned`, through training's own loss too, on each of those settings."""
    leaves = jax.tree.map(lambda x: torch.tensor(x, requires_grad=True), params)
    weights, logits, total = rename(leaves), [], 0
    assert weights.keys() == dict(reference.named_parameters()).keys()
    for row in ROWS:
        ids, labels = torch.tensor([row[:-1]]), torch.tensor([row[1:]])
        given = options | {"labels": labels, "shift_labels": labels} if loss else options
        out = torch.func.functional_call(reference, weights, ids, given)
        mean = out.loss if loss else torch.nn.functional.cross_entropy(out.logits[0], labels[0])
        total += (mean + (extra(out) if extra else 0)) * labels.numel() / BATCH.weights.sum()
        logits.append(out.logits[0].detach().numpy())
    total.backward()

    expected = jax.tree.map(lambda x: x.grad.numpy(), leaves)

    def mean_loss(params):
        found = model.apply({"params": params}, INPUTS)
        each = optax.softmax_cross_entropy_with_integer_labels(found, BATCH.labels)
        return each.mean(where=BATCH.weights > 0), found

    gradient, found = jax.jit(mean_loss if tuned else jax.grad(mean_loss, has_aux=True))(params)
    assert_close(np.asarray(found)[BATCH.weights > 0], np.concatenate(logits), 1e-4)
    if not tuned:
        assert_close(gradient, expected, 1e-4)
    state = TrainState(0, params, None, None, np.zeros(2, np.uint32))
    for for_cpu in tuned:
        train = TrainConfig(label_smoothing=0.0, loss=loss or parts.CrossEntropy())
        recipe = Recipe.of(NextToken(model, train, for_cpu), train, OptimizerConfig())
        gradient, sums = jax.jit(recipe.gradient)(state, jax.tree.map(lambda x: x[None], BATCH))
        assert_close(sums.loss / sums.size, total.item())
        assert_close(gradient, expected, 1e-4)


def test_gemma_2_sandwich_norm_soft_caps_geglu_and_local_layers():
    model = ours(
        **{"pre_norm": False, "wiring": parts.Sandwich(), "activation": "gelu_tanh"},
        **{"attention": (parts.SoftCap(2.0),), "output": parts.LogitCap(3.0), "temperature": 2.0},
        **{"scale_embeddings": True, "tie_output": True},
        pattern=(parts.LayerOverride(mask=Window(3)), parts.LayerOverride()),
    )
    caps = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}
    reference = theirs("gemma2", **caps, sliding_window=3, query_pre_attn_scalar=4)
    norms = {
        "input_layernorm": "self_attention_norm",
        "post_attention_layernorm": "self_attention_second_norm",
        "pre_feedforward_layernorm": "feed_forward_norm",
        "post_feedforward_layernorm": "feed_forward_second_norm",
    }
    compare(*model, reference, lambda p: llama(p, norms=norms, offset=1), tuned=(False, True))


def test_qwen3_next_delta_net_qk_norm_and_output_gate():
    def by_head(*kernels):
        return torch.cat([x.unflatten(-1, (4, -1)) for x in kernels], -1).flatten(-2).T

    def mixer(p):
        if "taps" in p:
            qkv, gate = p["qkv"]["kernel"].chunk(3, -1), p["gate"]["kernel"]
            weights = {
                "in_proj_qkvz.weight": by_head(*qkv, gate),
                "in_proj_ba.weight": by_head(p["strength"]["kernel"], p["decay"]["kernel"]),
                "conv1d.weight": p["taps"].flip(0).T[:, None],
                "dt_bias": p["step_bias"],
                "A_log": p["log_rate"],
                "norm.weight": p["norm"]["scale"],
            }
            return under("linear_attn", weights | linear("out_proj", p["out"]))
        weights = {
            "q_proj.weight": by_head(halves(p["query"]["kernel"]), p["change_1"]["kernel"]),
            "q_norm.weight": halves(p["change_0"]["query_scale"]) - 1,
            "k_norm.weight": halves(p["change_0"]["key_scale"]) - 1,
        }
        return attention(p) | under("self_attn", weights)

    model = ours(
        attention=(parts.QKNorm(), parts.OutputGate()),
        pattern=(parts.LayerOverride(mixer=parts.GatedDeltaNet()), parts.LayerOverride()),
    )
    reference = theirs(
        "qwen3_next",
        **{"linear_key_head_dim": 8, "linear_value_head_dim": 8, "mlp_only_layers": [0, 1]},
        **{"linear_num_key_heads": 4, "linear_num_value_heads": 4, "full_attention_interval": 2},
    )
    compare(*model, reference, lambda p: llama(p, mixer, offset=1))


def test_mixtral_experts_and_their_balance_loss():
    def experts(p):
        each = [
            {name: x["kernel"].T for name, x in p[f"experts_{n}"].items()}
            for n in range(len(p) - 1)
        ]
        first = torch.stack([torch.cat([x["hidden"], x["gate"]]) for x in each])
        weights = {"gate_up_proj": first, "down_proj": torch.stack([x["out"] for x in each])}
        return under("mlp", under("experts", weights) | linear("gate", p["router"]))

    def balance(out):  # for each row and layer
        loss = transformers.models.mixtral.modeling_mixtral.load_balancing_loss_func
        return 0.5 * sum(loss((logits,), 3, 2) for logits in out.router_logits)

    compare(
        *ours(feed_forward=parts.Experts(count=3, chosen=2, balance=0.5)),
        theirs("mixtral", num_local_experts=3, num_experts_per_tok=2),
        lambda p: llama(p, mlp=experts),
        extra=balance,
        tuned=(False, True),
        output_router_logits=True,
    )


def test_bamba_z_loss():
    def rename(params):
        norms = {"input_layernorm": "self_attention_norm", "pre_ff_layernorm": "feed_forward_norm"}
        weights = llama(params, norms=norms, final="final_layernorm")
        return {name.replace(".mlp.", ".feed_forward."): x for name, x in weights.items()}

    only_attention = {"attn_layer_indices": [0, 1], "mamba_n_heads": 4}
    reference = theirs("bamba", **only_attention, z_loss_coefficient=0.1)
    reference.model.rotary_emb = theirs("llama").model.rotary_emb  # Bamba's turns half a head
    compare(*ours(), reference, rename, loss=parts.ZLoss(0.1), tuned=(False, True))


def test_gpt_oss_sinks_and_arcee_squared_relu():
    def with_sinks(p):
        return attention(p) | {"self_attn.sinks": p["change_0"]["sinks"]}

    model = ours(
        **{"attention": (parts.Sinks(),), "biases": True},
        **{"feed_forward": parts.SquaredReLU(), "gated": False, "activation": "relu"},
    )
    reference = theirs("gpt_oss", num_local_experts=4)
    arcee = theirs("arcee", mlp_bias=True)
    for layer, other in zip(reference.model.layers, arcee.model.layers, strict=True):
        layer.mlp = other.mlp
        layer.mlp.register_forward_hook(lambda module, inputs, y: (y, None))
    compare(*model, reference, lambda p: llama(p, with_sinks))


def test_deepseek_v3_latent_attention():
    def latent(p):
        weights = linear("q_proj", p["query"]) | linear("kv_a_proj_with_mqa", p["down"])
        weights |= linear("kv_b_proj", p["up"]) | linear("o_proj", p["out"])
        return under("self_attn", weights | {"kv_a_layernorm.weight": p["latent_norm"]["scale"]})

    reference = theirs(
        "deepseek_v3",
        **{"kv_lora_rank": 16, "q_lora_rank": None, "num_key_value_heads": 4, "head_dim": 4},
        **{"qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "v_head_dim": 8},  # theirs: 64, 128, 128
    )
    model = with_row("latent-attention")
    compare(*model, reference, lambda p: llama(p, latent))


def test_diffllama_differential_attention():
    def differential(p):
        lambdas = {f"lambda_{name}": x for name, x in p["kernel_params"].items()}
        return attention(p) | under("self_attn", lambdas)

    model = ours(decoder_kernel=parts.Differential(1e-6))
    compare(*model, theirs("diffllama"), lambda p: llama(p, differential))


def test_olmo_2_norm_after_each_sublayer():
    def normed(p):
        scales = {f"{x[0]}_norm.weight": halves(scale) for x, scale in p["change_0"].items()}
        return attention(p) | under("self_attn", scales)

    norms = {
        "post_attention_layernorm": "self_attention_norm",
        "post_feedforward_layernorm": "feed_forward_norm",
    }
    compare(*with_row("sublayer-norm"), theirs("olmo2"), lambda p: llama(p, normed, norms=norms))


def test_inkling_convolves_keys_and_values():
    inkling = pytest.importorskip("transformers.models.inkling.modeling_inkling")
    model, params = with_row("kv-conv")
    [part], own = (
        model.config.attention,
        params["decoder"]["blocks_0"]["self_attention"]["change_0"],
    )
    heads = np.random.default_rng(0).normal(size=(2, 2, 9, 8)).astype(np.float32)
    places = Tokens.padded([[0] * 9] * 2).places
    found = part.keys(own, heads, places), part.values(own, heads, {}, places)
    for y, name in zip(found, ("key_taps", "value_taps"), strict=True):
        weights = {"conv1d.weight": torch.tensor(own[name]).flip(0).T[:, None]}
        x = torch.tensor(heads).transpose(1, 2).flatten(2)
        expected = torch.func.functional_call(
            inkling.InklingShortConvolution(16, 4, 0, 0), weights, x
        )
        assert_close(y, expected.unflatten(-1, (2, 8)).transpose(1, 2).numpy())


def test_smollm3_layers_without_positions():
    model = ours(pattern=(parts.LayerOverride(), parts.LayerOverride(positions=NoPositions())))
    compare(*model, theirs("smollm3", no_rope_layers=[1, 0]), llama)


def layer_norm(name, p):
    return {f"{name}.weight": p["scale"], f"{name}.bias": p.get("bias", 0 * p["scale"])}


def test_gpt_j_parallel_block_and_exact_gelu_without_biases():
    def rename(params):
        weights = {"wte.weight": params["embedding"]}
        weights |= layer_norm("ln_f", params["decoder"]["final_norm"])
        for n in range(2):
            p = params["decoder"][f"blocks_{n}"]
            layer = layer_norm("ln_1", p["self_attention_norm"])
            for name, own in {"q": "query", "k": "key", "v": "value", "out": "out"}.items():
                layer |= linear(f"attn.{name}_proj", p["self_attention"][own])
            for name, own, width in (("fc_in", "hidden", 20), ("fc_out", "out", 32)):
                layer |= linear(
                    f"mlp.{name}", p["feed_forward"][own] | {"bias": torch.zeros(width)}
                )
            weights |= under(f"h.{n}", layer)
        head = {"kernel": params["output"].T, "bias": torch.zeros(VOCAB)}
        return under("transformer", weights) | linear("lm_head", head)

    model = ours(
        **{"pre_norm": False, "wiring": parts.Parallel(), "norm": "layer", "kv_heads": None},
        **{"activation": "gelu", "gated": False, "positions": Rotary()},
    )
    sizes = {"n_embd": 32, "n_inner": 20, "n_layer": 2, "n_head": 4, "rotary_dim": 8}
    reference = theirs("gptj", sizes, activation_function="gelu", layer_norm_epsilon=1e-6)
    compare(*model, reference, rename)


def test_bloom_alibi_with_heads_that_are_not_a_power_of_two():
    def fused(p, name):
        each = [p[x][name].unflatten(-1, (6, 2)) for x in ("query", "key", "value")]
        return torch.cat(each, -1).flatten(-2)

    def rename(params):
        weights = {"word_embeddings.weight": params["embedding"]}
        weights |= layer_norm("ln_f", params["decoder"]["final_norm"])
        for n in range(2):
            p = params["decoder"][f"blocks_{n}"]
            qkv = {name: fused(p["self_attention"], name) for name in ("kernel", "bias")}
            layer = linear("self_attention.query_key_value", qkv)
            layer |= linear("self_attention.dense", p["self_attention"]["out"])
            layer |= linear("mlp.dense_h_to_4h", p["feed_forward"]["hidden"])
            layer |= linear("mlp.dense_4h_to_h", p["feed_forward"]["out"])
            for name, own in NORMS.items():
                layer |= layer_norm(name, p[own])
            weights |= under(f"h.{n}", layer)
        return under("transformer", weights) | {"lm_head.weight": params["output"]}

    model = ours(
        **{"d_model": 12, "d_ff": 48, "heads": 6, "kv_heads": None, "d_k": 2, "d_v": 2},
        **{"norm": "layer", "biases": True, "activation": "gelu_tanh", "gated": False},
        positions=ALiBi(),
    )
    reference = theirs("bloom", {"hidden_size": 12, "n_head": 6}, layer_norm_epsilon=1e-6)
    reference.transformer.word_embeddings_layernorm = torch.nn.Identity()
    compare(*model, reference, rename)
