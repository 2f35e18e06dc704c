_target_: language
_doc_: A generated language, with too many characters to overfit
