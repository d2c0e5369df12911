"""The manual's links, and the files that the code and the manual name."""

import re

from nvmeopf.paths import shipped

ROOT = shipped("docs").parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "datapath" / "README.md"]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_leads_somewhere_and_every_page_is_linked():
    broken, linked = [], set()
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            linked.add(target := (page.parent / path).resolve() if path else page)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
    assert set(ROOT.glob("docs/**/*.md")) <= linked


def test_the_architecture_names_only_files_and_functions_that_exist():
    page = prose(ROOT / "docs" / "architecture.md")
    named = re.findall(r"\[`(?:\w+\.)?(\w+)(?:\(\))?`\]\(([^)]+\.(?:py|c|h))\)", page)
    assert len(named) > 30
    texts = {path: (ROOT / "docs" / path).read_text() for _, path in named}
    assert [name for name, path in named if not re.search(rf"\b{name}\b", texts[path])] == []
