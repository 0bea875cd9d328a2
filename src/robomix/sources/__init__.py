"""Episodes, columns, video frames and VQA rows, from disk or the Hub.

Import from the modules. Nothing is gathered here, so that opening a mixture whose datasets are
already indexed loads neither pyarrow nor PyAV.
"""
