"""Prints the library's path, for a shell."""

from driveops_onnxruntime import library_path

if __name__ == "__main__":
    print(library_path())
