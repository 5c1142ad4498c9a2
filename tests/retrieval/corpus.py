"""Documents to index, and an embedder that is quick because it only hashes words."""

import zlib

import numpy as np

from headstart.retrieval.index import Index
from headstart.retrieval.ingest import ingest
from headstart.retrieval.versions import IndexVersions


def hashed(texts):
    vectors = np.full((len(texts), 384), 1e-3, np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        for word in text.lower().split():
            vector[zlib.crc32(word.encode()) % 384] += 1
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def indexed(root, files, embed=hashed):
    """Add `files` to root/docs, and index that as "handbook" in root/data."""
    return ingest(IndexVersions(root / "data", "handbook"), write(root / "docs", files), embed)


def chunks_in(root):
    versions = IndexVersions(root / "data", "handbook")
    index = Index(versions.folder / versions.version())
    return index.chunks(range(len(index)))


def pdf(text):
    stream = f"BT /F1 12 Tf 72 720 Td ({text}) Tj ET"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents 4 0 R "
        "/Resources << /Font << /F1 5 0 R >> >> >>",
        f"<< /Length {len(stream)} >>\nstream\n{stream}\nendstream",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    document, table = "%PDF-1.4\n", "xref\n0 6\n0000000000 65535 f \n"
    for number, item in enumerate(objects, 1):
        table += f"{len(document):010} 00000 n \n"
        document += f"{number} 0 obj\n{item}\nendobj\n"
    return (
        f"{document}{table}trailer\n<< /Size 6 /Root 1 0 R >>\nstartxref\n{len(document)}\n%%EOF\n".encode()
    )
