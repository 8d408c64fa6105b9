"""The hyperparameters that define a network."""

from dataclasses import dataclass
from typing import Literal, get_args

Kind = Literal["ae", "vae", "svae"]
KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The defaults are the paper's sizes (section 4.1.2)."""

    kind: Kind = "svae"
    hidden_size: int = 300
    latent_size: int = 300
    attention: str = "ratio"  # a name given to `register_attention`
    tied: bool = True  # use the embedding table as the output projection
    coded: bool = False  # use `EmbeddingTable.build_coded_vectors`, not the stored vectors
    tuned_words: int = 0  # the number of most frequent words whose embeddings are trained

    @property
    def variational(self) -> bool:
        return self.kind != "ae"

    @property
    def uses_document_vector(self) -> bool:
        return self.kind == "svae"
