"""Texts and chats, from the files that hold them to a model's token ids."""
