"""The sizes of the published models with latents, as their configs spell them."""

FP8 = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
YARN = {"type": "yarn", "beta_fast": 32, "beta_slow": 1, "original_max_position_embeddings": 4096}

DEEPSEEK_V3 = {
    "model_type": "deepseek_v3",
    "torch_dtype": "bfloat16",
    "vocab_size": 129280,
    "num_hidden_layers": 61,
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "num_attention_heads": 128,
    "n_routed_experts": 256,
    "moe_intermediate_size": 2048,
    "max_position_embeddings": 163840,
    "rope_scaling": YARN | {"factor": 40, "mscale": 1.0, "mscale_all_dim": 1.0},
    "quantization_config": FP8,
}
KIMI_K2 = DEEPSEEK_V3 | {
    "model_type": "kimi_k2",
    "vocab_size": 163840,
    "num_attention_heads": 64,
    "n_routed_experts": 384,
    "n_group": 1,
    "topk_group": 1,
    "first_k_dense_replace": 1,
    "max_position_embeddings": 131072,
    "rope_scaling": YARN | {"factor": 32.0, "beta_fast": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0},
}
INT4_EXPERTS = {
    "quant_method": "compressed-tensors",
    "format": "pack-quantized",
    "config_groups": {"group_0": {"weights": {"num_bits": 4, "strategy": "group", "group_size": 32}}},
    "ignore": ["lm_head", "re:.*self_attn.*", "re:.*shared_experts.*", r"re:.*mlp\.(gate|up|down)_proj.*"],
}
KIMI_K25 = {"model_type": "kimi_k25", "text_config": KIMI_K2 | {"quantization_config": INT4_EXPERTS}}
GLM_5 = DEEPSEEK_V3 | {
    "model_type": "glm_moe_dsa",
    "vocab_size": 154880,
    "num_hidden_layers": 78,
    "hidden_size": 6144,
    "intermediate_size": 12288,
    "num_attention_heads": 64,
    "max_position_embeddings": 202752,
    "rope_scaling": None,
}
DEEPSEEK_V4_FLASH = {
    "model_type": "deepseek_v4",
    "torch_dtype": "bfloat16",
    "vocab_size": 129280,
    "num_hidden_layers": 43,
    "hidden_size": 4096,
    "num_attention_heads": 64,
    "n_routed_experts": 256,
    "moe_intermediate_size": 2048,
    "compress_ratios": [0, 0] + [4, 128] * 20 + [4, 0],
    "max_position_embeddings": 1048576,
    "rope_scaling": YARN | {"factor": 16, "original_max_position_embeddings": 65536},
    "expert_dtype": "fp4",
    "quantization_config": FP8 | {"scale_fmt": "ue8m0"},
}
