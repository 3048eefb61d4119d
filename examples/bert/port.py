"""BERT's weights from transformers' file into Paddle. Transposes, and the old names gamma and beta, need no word."""

import paramkit as pk
from examples.bert.model import Bert

WEIGHTS = "hf://google-bert/bert-base-uncased"
RENAME = {
    "bert.embeddings.LayerNorm.**": "norm.**",
    "bert.embeddings.*.**": "*.**",
    "bert.encoder.layer.*.attention.self.query.**": "encoder.layers.*.self_attn.q_proj.**",
    "bert.encoder.layer.*.attention.self.key.**": "encoder.layers.*.self_attn.k_proj.**",
    "bert.encoder.layer.*.attention.self.value.**": "encoder.layers.*.self_attn.v_proj.**",
    "bert.encoder.layer.*.attention.output.dense.**": "encoder.layers.*.self_attn.out_proj.**",
    "bert.encoder.layer.*.attention.output.LayerNorm.**": "encoder.layers.*.norm1.**",
    "bert.encoder.layer.*.intermediate.dense.**": "encoder.layers.*.linear1.**",
    "bert.encoder.layer.*.output.dense.**": "encoder.layers.*.linear2.**",
    "bert.encoder.layer.*.output.LayerNorm.**": "encoder.layers.*.norm2.**",
    "bert.pooler.dense.**": "pooler.**",
}
MAPPING = {"rename": RENAME, "ignore": "cls.**"}  # the heads that it was pretrained with


def lazy_model(**sizes):
    return pk.lazy(lambda: Bert(**sizes), backend="paddle")
