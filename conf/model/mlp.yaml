_target_: mlp
_doc_: A multilayer perceptron
