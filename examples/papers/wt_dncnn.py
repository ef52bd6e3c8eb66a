"""Reproduce WT-DnCNN on three noise types, and compare it with DnCNN, an autoencoder and BM3D."""

from study import Study, create_noise_settings, create_noisy_examples, select_installed_baselines

from wavecnn import models

study = Study(__doc__, steps=400)
kinds = ["gaussian", "poisson", "speckle"]
data = (
    study.sample_training_pairs(mri=0.5, ct=0.5),
    study.create_validation_pairs("mri", "gaussian", 0.1),
    create_noise_settings(kinds, 0.1, 0.1),
)
builders = {"WT-DnCNN": models.wt_dncnn, "DnCNN": models.dncnn, "CDAE": models.cdae}
methods = {
    name: study.train_model(name, build, *data, patch=40) for name, build in builders.items()
}

for modality in ("mri", "ct"):
    images = study.load_clean_images(modality)
    for kind in kinds:
        examples = create_noisy_examples(images, kind, 0.1)
        scores = study.compare_methods(
            f"{modality} {kind}", examples, methods | select_installed_baselines("bm3d")
        )
        study.report_difference(scores, "WT-DnCNN", "DnCNN")
study.write_results()
