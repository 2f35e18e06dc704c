_target_: fashion_mnist
_doc_: 'Fashion-MNIST (Xiao, Rasul and Vollgraf): 28×28, 10 classes'
