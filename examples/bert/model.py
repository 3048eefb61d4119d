"""BERT on Paddle's own transformer layers."""

import paddle
from paddle import nn


class Bert(nn.Layer):
    def __init__(self, vocabulary=30522, positions=512, width=768, heads=12, depth=12):
        super().__init__()
        self.word_embeddings = nn.Embedding(vocabulary, width)
        self.position_embeddings = nn.Embedding(positions, width)
        self.token_type_embeddings = nn.Embedding(2, width)
        self.norm = nn.LayerNorm(width, epsilon=1e-12)
        layer = nn.TransformerEncoderLayer(width, heads, 4 * width, activation="gelu", layer_norm_eps=1e-12)
        self.encoder = nn.TransformerEncoder(layer, depth)
        self.pooler = nn.Linear(width, width)

    def forward(self, tokens):
        """The last hidden states, and the pooled output."""
        x = self.word_embeddings(tokens) + self.position_embeddings(paddle.arange(tokens.shape[1])[None])
        x = self.encoder(self.norm(x + self.token_type_embeddings(paddle.zeros_like(tokens))))
        return x, paddle.tanh(self.pooler(x[:, 0]))
