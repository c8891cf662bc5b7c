"""A hand-written Flower and Keras app. It shares no code with cropfed."""
