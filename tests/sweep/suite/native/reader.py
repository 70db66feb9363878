import _reader


def read(text):
    return _reader.read_any(text)
