"""Untrained language models that are small enough to build in each test session."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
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
