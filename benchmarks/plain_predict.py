"""Prediction as a plain Keras script does it: python plain_predict.py MODEL.keras PHOTO_OR_FOLDER"""

import sys
from pathlib import Path

import keras
import numpy as np

model, given = keras.saving.load_model(sys.argv[1]), Path(sys.argv[2])
if given.is_dir():
    photos = keras.utils.image_dataset_from_directory(given, labels=None, image_size=(128, 128), shuffle=False)
    paths, odds = photos.file_paths, model.predict(photos, verbose=0)
else:
    pixels = keras.utils.img_to_array(keras.utils.load_img(given, target_size=(128, 128)))
    paths, odds = [given], model.predict(pixels[None], verbose=0)
for path, row in zip(paths, odds, strict=True):
    print(path, np.argmax(row), row.max())
