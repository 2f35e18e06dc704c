_target_: regression
_doc_: A noisy nonlinear function of Gaussian features
