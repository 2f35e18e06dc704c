_target_: cnn
_doc_: A small convolutional network for 1-D or 2-D inputs
