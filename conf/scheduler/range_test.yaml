_target_: range_test
_doc_: 'The learning-rate range test: a geometric rise to lr'
