"""`slidesurv encoders`: the encoders that have a name."""

from dataclasses import dataclass

import pandas as pd

from slidesurv.encoding.records import RECORDS
from slidesurv.options import ExtractOptions
from slidesurv.workflows.result import Result


@dataclass(frozen=True)
class EncodersResult(Result):
    table: pd.DataFrame

    def summary(self) -> str:
        shown = self.table.assign(gated=self.table["gated"].map({True: "yes", False: "no"}))
        rows = [["name", "width", "pooling", "gated", "licence"]]
        rows += shown[rows[0]].astype(str).to_numpy().tolist()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join(lines) + (
            f"\n\nThe default is {ExtractOptions.encoder}. Also: timm:ID, FOLDER and NAME:FOLDER."
            "\nGated encoders need approval and `hf auth login`. Confirm a licence on the model's page."
        )


def encoders() -> EncodersResult:
    """List the named encoders, with their pooling, normalisation and licence."""
    rows = [
        {
            "name": name,
            "width": record.width,
            "pooling": record.recipe.pooling,
            "normalisation": record.recipe.describe_normalisation(),
            "gated": record.gated,
            "licence": record.licence,
            "repository": record.repository,
        }
        for name, record in RECORDS.items()
    ]
    return EncodersResult(pd.DataFrame(rows))
