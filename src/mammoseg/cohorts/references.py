"""Full literature references for methods.md."""

import re

INTERVAL_REFERENCE = (
    "Clopper CJ, Pearson ES. The use of confidence or fiducial limits illustrated in the case of the binomial. "
    "Biometrika 1934;26(4):404-413."
)

# By the author-year citation in a model card's description of its training data.
_REFERENCES_BY_CITATION = {
    "Cui et al. 2021": (
        "Cui C, Li L, Cai H, et al. The Chinese Mammography Database (CMMD): an online mammography database with "
        "biopsy confirmed types for machine diagnosis of breast. The Cancer Imaging Archive 2021. "
        "doi:10.7937/tcia.eqde-4b16"
    ),
    "Du et al. 2025": (
        "Du et al. MultiBCD: a multimodal model that simulates the human diagnostic process for automated breast "
        "cancer detection. Biomedical Signal Processing and Control 2025;104:107410."
    ),
    "Guo et al. 2021": (
        "Guo X, O'Neill WC, Vey B, et al. SCU-Net: a deep learning method for segmentation and quantification of "
        "breast arterial calcifications on mammograms. Medical Physics 2021;48(10):5851-5861. doi:10.1002/mp.15017"
    ),
    "Kashiwada et al. 2025": (
        "Kashiwada Y, Takaya E, Hiroya M, et al. TOMPEI-CMMD Dataset (Version 1). The Cancer Imaging Archive 2025. "
        "doi:10.7937/WEZW-BH22"
    ),
    "Khaled et al. 2022": (
        "Khaled R, Helal M, Alfarghaly O, et al. Categorized contrast enhanced mammography dataset for diagnostic and "
        "artificial intelligence research. Scientific Data 2022;9:122. doi:10.1038/s41597-022-01238-0"
    ),
    "Lee et al. 2017": (
        "Lee RS, Gimenez F, Hoogi A, et al. A curated mammography data set for use in computer-aided detection and "
        "diagnosis research. Scientific Data 2017;4:170177. doi:10.1038/sdata.2017.177"
    ),
    "Moreira et al. 2012": (
        "Moreira IC, Amaral I, Domingues I, et al. INbreast: toward a full-field digital mammographic database. "
        "Academic Radiology 2012;19(2):236-248. doi:10.1016/j.acra.2011.09.014"
    ),
}


def find_cited_references(text: str) -> list[str]:
    """Return the references for the known author-year citations in `text`."""
    citations = re.findall(r"\w+ et al\. \d{4}", text)
    return [_REFERENCES_BY_CITATION[citation] for citation in citations if citation in _REFERENCES_BY_CITATION]
