"""Reproduce the sparse-view paper, with and without its wavelet and its residual."""

from functools import partial

from study import Study

import wavecnn
from wavecnn.evaluation.figures import SOFT_TISSUE

study = Study(__doc__, steps=600)
for split in ("train", "val", "test"):
    if not (path := study.output / f"{split}.h5").exists():
        wavecnn.simulate_sparse_view(study.data / "ct" / split, path)
train, val, test = (
    wavecnn.datasets.open_pairs(study.output / f"{split}.h5") for split in ("train", "val", "test")
)
val = val if study.full else val.where(lambda pair: pair.index % 8 == 0)
variants = {
    "wavelet and residual": {},
    "wavelet": {"residual": False},
    "residual": {"wavelet": False},
    "plain CNN": {"wavelet": False, "residual": False},
}
methods = {
    label: study.train_model(
        label, partial(wavecnn.models.wavelet_residual_cnn, **options), train, val
    )
    for label, options in variants.items()
}

for views in (90, 120, 180):
    pairs = study.subsample(list(test.select(views)))
    examples = [(pair.input, pair.truth) for pair in pairs]
    scores = study.compare_methods(f"{views} views", examples, methods, (-1000, 1000), SOFT_TISSUE)
    for other in list(variants)[1:]:
        study.report_difference(scores, "wavelet and residual", other)
    is_lung = [((p.truth > -950) & (p.truth < -500)).mean() > 0.06 for p in pairs]
    groups = {
        "all": [True] * len(pairs),
        "lung": is_lung,
        "abdomen": [not value for value in is_lung],
    }
    for group, selection in ((name, mask) for name, mask in groups.items() if any(mask)):
        for name in ("wavelet and residual", "plain CNN"):
            psnr, ssim, _ = 100 * (
                scores[name][selection].mean(0) / scores["input"][selection].mean(0) - 1
            )
            study.append_note(f"{name} over FBP, {group}: PSNR {psnr:+.1f}%, SSIM {ssim:+.1f}%.")
study.write_results()
