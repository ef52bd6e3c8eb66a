"""Train with plain Keras, in a directory that holds a DICOM directory `series` and a pair file:

wavecnn simulate-sparse-view DICOM_DIRECTORY -o pairs.h5
"""

import keras

import wavecnn

keras.utils.set_random_seed(0)

pairs = wavecnn.datasets.open_pairs("pairs.h5")
train, val = pairs.split(val=0.2)  # by patient
model = wavecnn.models.wavelet_residual_cnn()  # a functional keras.Model
model.compile("adam", "mse")
model.fit(train.patches(64, batch_size=16), validation_data=val.images(), epochs=50)
clean = wavecnn.restore(wavecnn.io.read("series/"), model)  # or an array; or a preset's name

model.save("model.keras")
wavecnn.io.write(clean, "restored/")
