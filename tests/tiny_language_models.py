"""Untrained language models that are small enough to build in each test session."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    GPT2Config,
    GPT2LMHeadModel,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
)

from everlearn.memory.english.lexicon import RELATIONS

CHAT = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}]\n{{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]\n{% endif %}"
)


def tiny_tokenizer(like_llama):
    """A SentencePiece-like one with a BOS token and a chat template, or a byte-level one."""
    core = Tokenizer(models.BPE())
    if like_llama:
        core.pre_tokenizer, core.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        core.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
        alphabet = [chr(code) for code in (10, *range(33, 127))]
    else:
        core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=600,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=alphabet,
        show_progress=False,
    )
    core.train_from_iterator([each for r in RELATIONS for each in r.wordings], trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<s>",
        eos_token="</s>",
        chat_template=CHAT if like_llama else None,
    )


def save_tiny_models(tmp_path_factory):
    torch.manual_seed(0)
    shared = {"vocab_size": 600, "bos_token_id": 0, "eos_token_id": 1, "initializer_range": 0.2}
    llama = LlamaConfig(
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=512,
        **shared,
    )
    built = {
        "llama": LlamaForCausalLM(llama),
        "gpt2": GPT2LMHeadModel(
            GPT2Config(n_embd=64, n_layer=2, n_head=2, n_positions=512, **shared)
        ),
    }
    # With equal gains, LayerNorm would cancel the paper's rule, which adds one number to a row.
    torch.nn.init.uniform_(built["gpt2"].transformer.h[1].ln_2.weight, 0.5, 1.5)
    folders = {name: tmp_path_factory.mktemp(name) for name in built}
    for name, model in built.items():
        model.save_pretrained(folders[name])
        tiny_tokenizer(name == "llama").save_pretrained(folders[name])
    return {name: str(folder) for name, folder in folders.items()}


_PECULIAR = {
    "granite": {"logits_scaling": 8.0, "residual_multiplier": 0.5, "embedding_multiplier": 2.0},
    "gemma2": {"final_logit_softcapping": 2.0, "head_dim": 32},
    "gemma4_text": {
        "head_dim": 32,
        "num_hidden_layers": 4,
        "num_kv_shared_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "global_head_dim": 32,
        "vocab_size_per_layer_input": 600,
        "hidden_size_per_layer_input": 8,
    },
    "qwen3": {"head_dim": 16},
}


def save_family(family, folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1}
    tokens = {"vocab_size": 600, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
    config = AutoConfig.for_model(family, **sizes | heads | tokens | _PECULIAR.get(family, {}))
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tiny_tokenizer(like_llama=False).save_pretrained(folder)
    return str(folder)
