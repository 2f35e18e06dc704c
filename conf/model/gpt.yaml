_target_: gpt
_doc_: A small transformer that predicts the next token of a text
