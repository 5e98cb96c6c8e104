"""Translation, section 6.1."""

import dataclasses
from dataclasses import dataclass

from attn_research.layers.model_config import ModelConfig
from attn_research.text.data import folders, sources
from attn_research.text.data.config import DataConfig
from attn_research.text.data.prepare import Corpus
from attn_research.text.data.store import Store
from attn_research.text.data.text import Pair
from attn_research.text.decoding.text_model import TextModel
from attn_research.text.metrics import bleu, chrf
from attn_research.text.metrics.conventions import notices, whole_words
from attn_research.text.tasks.pairs import PairTask
from attn_research.text.tasks.task import PackedText
from attn_research.training.workload import Evaluation


@dataclass(frozen=True)
class Translation(PairTask):
    """Translation of `data.pair`, judged by perplexity, BLEU and chrF. It is the default task.

    Args:
        tokenised: Whether the text is already split into words, and so is scored as it stands.

    Examples:
        >>> data = DataConfig(source="multi30k-tok")
        >>> RunConfig(task=Translation(tokenised=True), data=data).task
        Translation(tokenised=True)
    """

    tokenised: bool = False

    def corpus(self, data: DataConfig) -> Corpus:
        splits = folders.parallel_splits(sources.locate(data, parallel=True), data)
        return Corpus("translation", splits, translation=True)

    def feed(self, store: Store, model: ModelConfig, data: DataConfig, seed: int) -> PackedText:
        """With what scoring will have to say, so that it is said before training and recorded."""
        feed = super().feed(store, model, data, seed)
        references = [target for _, target in store.held_out("dev")]
        more = notices([], [references], data.languages[1], self.tokenised)
        return dataclasses.replace(feed, notices=(*feed.notices, *more))

    def evaluate(self, model: TextModel, examples: list[Pair], data: DataConfig) -> Evaluation:
        inputs, references = zip(*examples, strict=True)
        outputs, language = model.translate(inputs), data.languages[1]
        scores = bleu.score(outputs, [references], language=language, tokenised=self.tokenised)
        metrics = {name: scores[name] for name in ("bleu", "chrf", "length_ratio")}
        if not self.tokenised:
            metrics["bleu_paper_style"] = bleu.paper_style_bleu(
                outputs, [references], language=language
            )
        counts = bleu.sentence_counts(
            outputs, references, language=language, tokenised=self.tokenised
        )
        signatures = {"bleu": scores["signature"], "chrf": scores["chrf_signature"]}
        sums = {"bleu": counts, "chrf": chrf.block_counts(*map(whole_words, (outputs, references)))}
        return Evaluation(metrics, signatures, sums, outputs=outputs)
