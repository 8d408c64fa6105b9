"""The PyTorch baseline: a conventional sentence VAE and beam search."""

import torch
from torch import Tensor, nn

from svae.model.network import Network
from svae.text.vocabulary import END_ID, MARKER_IDS


class PlainVAE(nn.Module):
    """A VAE with the paper's sizes, learned embeddings and a full untied softmax."""

    def __init__(self, vocabulary_size: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary_size, 100)
        self.encoder = nn.GRU(100, 300, batch_first=True, bidirectional=True)
        self.mean, self.log_variance = nn.Linear(600, 300), nn.Linear(600, 300)
        self.context = nn.Linear(300, 100)
        self.decoder = nn.GRU(100, 300, batch_first=True)
        self.output = nn.Linear(300, vocabulary_size)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        summary = torch.cat(tuple(self.encoder(self.embed(source))[1]), dim=-1)
        mean, log_variance = self.mean(summary), self.log_variance(summary)
        latent = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        previous = self.embed(nn.functional.pad(source, (1, 0), value=END_ID))
        states, _ = self.decoder(previous + self.context(latent)[:, None])
        loss = nn.functional.cross_entropy(self.output(states).flatten(0, 1), target.flatten())
        kl = (mean.square() + log_variance.exp() - log_variance - 1).sum(-1).mean() / 2
        return loss + 0.02 * kl / target.shape[1]


@torch.inference_mode()
def run_plain_search(
    network: Network, latents: Tensor, beam: int, max_words: int
) -> list[list[int]]:
    """Beam-search `latents` without pruning, until every hypothesis in the batch has ended."""
    batch_size, vocabulary_size, device = len(latents), len(network.table), latents.device
    state, context = network.decoder.init_state(latents.repeat_interleave(beam, dim=0))
    scores = torch.full((batch_size, beam), -torch.inf, device=device)
    scores[:, 0] = 0
    history = torch.full((batch_size * beam, 1), END_ID, device=device)
    is_finished = torch.zeros(batch_size * beam, dtype=torch.bool, device=device)
    finished_log_probs = torch.full((vocabulary_size,), -torch.inf, device=device)
    finished_log_probs[END_ID] = 0
    for step in range(max_words):
        state = network.decoder(network.embed_ids(history[:, -1:]), state, context)[:, 0]
        log_probs = network.compute_logits(state).log_softmax(-1)
        log_probs[:, [*MARKER_IDS, END_ID] if step == 0 else list(MARKER_IDS)] = -torch.inf
        log_probs[is_finished] = finished_log_probs
        scores, indices = (scores.view(-1, 1) + log_probs).view(batch_size, -1).topk(beam)
        parents = (
            indices // vocabulary_size + beam * torch.arange(batch_size, device=device)[:, None]
        ).flatten()
        state = state[parents]
        history = torch.cat([history[parents], (indices % vocabulary_size).view(-1, 1)], dim=1)
        is_finished = history[:, -1] == END_ID
        if is_finished.all():
            break
    return [
        [token_id for token_id in row if token_id != END_ID] for row in history[::beam].tolist()
    ]
