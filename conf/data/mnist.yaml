_target_: mnist
_doc_: 'MNIST digits (LeCun, Cortes and Burges): 28×28, 10 classes'
