_target_: cosine_restarts
_doc_: Cosines that start again at the peak
period: 25%
