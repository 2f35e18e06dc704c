_target_: blobs
_doc_: Gaussian clusters, one for each class
