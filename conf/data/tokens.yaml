_target_: tokens
_doc_: 'Your own token ids, as nanoGPT and llm.c write them: data.path=FILE'
