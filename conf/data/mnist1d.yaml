_target_: mnist1d
_doc_: 'MNIST-1D (Greydanus and Kobak): 40 features, 10 classes'
examples: 20000  # the default MLP overfits the published 5000
