"""Changes since 2017 that today's language models use. `attn compare ROW` tries one."""

from attn_research import SCALES, Row, Sweep, parts
from attn_research.layers import ALiBi, NoPositions, RelativeBuckets, Rotary, Window

swiglu = {"model.activation": "silu", "model.gated": True}
gqa = Row({"model.kv_heads": 2}, at_scale={"mini": {"model.kv_heads": 1}})  # mini has two heads
differential = {"model.decoder_kernel": parts.Differential()}
llama = {  # Touvron et al. 2023
    **swiglu,
    "model.pre_norm": True,
    "model.norm": "rms",
    "model.positions": Rotary(),
    "model.biases": False,
}

sweep = Sweep(
    title="Changes since 2017",
    base={"mini": SCALES["mini"], **SCALES},
    rows={
        # Norms and residual connections
        "pre-norm": {"model.pre_norm": True},  # Xiong et al. 2020
        "rms-norm": {"model.norm": "rms"},  # Zhang and Sennrich 2019
        "dynamic-tanh": {"model.pre_norm": True, "model.normaliser": parts.DynamicTanh()},
        "sandwich-norm": {"model.wiring": parts.Sandwich()},
        "sublayer-norm": {"model.wiring": parts.SublayerNorm()},
        "parallel-block": {"model.wiring": parts.Parallel()},
        "rezero": {"model.wiring": parts.ReZero()},
        "deepnorm": {
            "model.wiring": parts.DeepNorm(),
            "model.initialisation": parts.DeepNormInit(),
        },
        "depth-scaled-init": {"model.initialisation": parts.DepthScaled()},
        # The feed-forward network
        "gelu": {"model.activation": "gelu"},  # Hendrycks and Gimpel 2016
        "swiglu": swiglu,  # Shazeer 2020
        "geglu": {"model.activation": "gelu_tanh", "model.gated": True},  # Shazeer 2020
        "squared-relu": {"model.feed_forward": parts.SquaredReLU()},
        "moe": {"model.feed_forward": parts.Experts()},
        # Positions
        "rotary": {"model.positions": Rotary()},
        "alibi": {"model.positions": ALiBi()},  # mini's two heads get only shallow slopes
        "t5-bias": {"model.positions": RelativeBuckets()},  # Raffel et al. 2020
        "no-positions": {"model.positions": NoPositions()},  # Kazemnejad et al. 2023
        # Attention
        "qk-norm": {"model.attention": (parts.QKNorm(),)},
        "gqa": gqa,  # Ainslie et al. 2023
        "latent-attention": {"model.mixer": parts.LatentAttention()},
        "gated-attention": {"model.attention": (parts.OutputGate(),)},
        "differential": differential,
        "sinks": {"model.attention": (parts.Sinks(),)},
        "soft-caps": {"model.attention": (parts.SoftCap(),), "model.output": parts.LogitCap()},
        "local-global": {  # Gemma 2, 2024
            "model.pattern": (parts.LayerOverride(mask=Window(16)), parts.LayerOverride())
        },
        "value-residual": {"model.attention": (parts.ValueResidual(),)},
        "delta-net": {"model.mixer": parts.GatedDeltaNet()},
        # Embeddings, biases and training
        "no-biases": {"model.biases": False},  # Chowdhery et al. 2022
        "untied": {"model.tie_output": False},  # what Press and Wolf 2017 tied
        "z-loss": {"train.loss": parts.ZLoss()},
        "adamw": {"optimizer.weight_decay": 0.1},  # Loshchilov and Hutter 2019
        "muon": {"optimizer.method": parts.Muon()},
        "wsd": {"optimizer.decay": "constant", "optimizer.cooldown": 0.2},  # Hu et al. 2024
        "llama": llama,
    },
)
