"""`python to_gguf.py FOLDER FILE` writes SmolLM2 in llama.cpp's format. llama.cpp's own converter needs torch."""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  It teaches numpy bfloat16.
from safetensors.numpy import load_file

folder = Path(sys.argv[1])
config, tokenizer, chat = (
    json.loads((folder / f"{name}.json").read_text()) for name in ("config", "tokenizer", "tokenizer_config")
)
heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
special = {each["content"] for each in tokenizer["added_tokens"]}

writer = gguf.GGUFWriter(sys.argv[2], "llama")
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_block_count(config["num_hidden_layers"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(heads["q_proj"])
writer.add_head_count_kv(heads["k_proj"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
writer.add_rope_freq_base(config["rope_theta"])
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(tokens)
writer.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens])
writer.add_token_merges(tokenizer["model"]["merges"])
writer.add_bos_token_id(config["bos_token_id"])
writer.add_eos_token_id(config["eos_token_id"])
writer.add_chat_template(chat["chat_template"])
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, weights in load_file(folder / "model.safetensors").items():
    if count := heads.get(name.split(".")[-2]):
        # llama.cpp rotates neighbouring pairs, where this model rotates the two halves of a head.
        weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
    kind = "float16" if weights.ndim > 1 else "float32"
    writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weights.astype(kind))
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
