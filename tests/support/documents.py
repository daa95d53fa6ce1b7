"""A small centre with a site file, and readers for the pages and workbooks that are written about it."""

import html
import re
import zipfile

import openpyxl

# One node of 10 cores in UTC. Each job keeps its cores busy, so a core hour takes 50 Wh and emits 25 g.
SITE = """\
timezone: UTC
currency: EUR
attributes: [projects.csv]
allocations: allocations.csv
clusters:
  orion:
    pue: 1.25
    carbon_intensity: 400
    node_groups:
      - {nodes: cn1, queues: [batch, debug], cores: 10, idle_watts: 100, peak_watts: 500}
    prices:
      - {queue: batch, core_hour: 0.01, until: 2026-05-01}
      - {queue: batch, core_hour: 0.02125, since: 2026-05-01}
      - {queue: batch, account: secretsteel, core_hour: 0.777}
"""
PROJECTS = "account,department\nclimate,Earth\nocean,Earth\nsecretsteel,secretmaterials\n"
ALLOCATIONS = """\
account,department,since,until,amount,unit
climate,,2026-01-01,2027-01-01,5000,core_hours
secretsteel,,2026-01-01,2027-01-01,98765,core_hours
,Earth,2026-01-01,2027-01-01,43210,core_hours
"""
# Id, name, user, account, queue, start, end and cores. The comment has the core hours.
JOBS = (
    ("1", "spin", "ada", "climate", "batch", "2026-01-01T00:00", "2026-01-02T00:00", 2),  # 48
    ("2", "model", "ada", "climate", "batch", "2026-03-22T00:00", "2026-05-11T00:00", 4),  # 960 + 2,880 + 960
    ("3", "=tides()", "grace", "ocean", "debug", "2026-06-01T00:00", "2026-06-02T00:00", 5),  # 120
    ("4", "secretjob", "secretuser", "secretsteel", "batch", "2026-06-30T00:00", "2026-07-01T00:00", 1),  # 24
    ("5", "stray", "alan", "", "batch", "2026-06-10T00:00", "2026-06-11T00:00", 1),  # 24
)


def write_centre(directory, jobs=JOBS, projects=PROJECTS):
    """Write a log of `jobs` and the site file into `directory`, and return their paths."""
    directory.mkdir(exist_ok=True)
    lines = ["JobID|JobName|User|Account|Partition|State|Submit|Start|End|NCPUS|NodeList|SubmitLine"]
    for job_id, name, user, account, queue, start, end, cores in jobs:
        times = f"{start}:00|{start}:00|{end}:00"
        lines.append(f"{job_id}|{name}|{user}|{account}|{queue}|COMPLETED|{times}|{cores}|cn1|sbatch secretcommand")
    files = {"secretlog.txt": "\n".join(lines) + "\n", "secretsite.yaml": SITE}
    for name, text in (files | {"projects.csv": projects, "allocations.csv": ALLOCATIONS}).items():
        (directory / name).write_text(text)
    return [directory / name for name in files]


def find_texts(page, tag):
    return [html.unescape(text) for text in re.findall(f"<{tag}>(.*?)</{tag}>", page, re.DOTALL)]


def find_cards(page):
    """Return the lines of each key figure, by its label."""
    cards = re.findall(r"<dt>(.*?)</dt>(.*?)</div>", page, re.DOTALL)
    return {label: [_strip_tags(line) for line in lines.strip().splitlines()] for label, lines in cards}


def find_table(page, title):
    """Return the rows of the table `title`, as dicts of the displayed texts."""
    table = page.partition(f"<h3>{title}</h3>")[2].partition("</table>")[0]
    headers, *rows = (
        [_strip_tags(cell) for cell in re.findall("<t[hd].*?</t[hd]>", row)]
        for row in re.findall("<tr>.*?</tr>", table, re.DOTALL)
    )
    return [dict(zip(headers, row, strict=True)) for row in rows]


def _strip_tags(markup):
    return html.unescape(re.sub("<.*?>", "", markup)).strip()


def read_sheet(path, title):
    """Return the rows of a worksheet's table, which follows the last empty row, as dicts."""
    rows = list(openpyxl.load_workbook(path)[title].values)
    header_index = max((index + 1 for index, row in enumerate(rows) if set(row) == {None}), default=0)
    return [dict(zip(rows[header_index], row, strict=True)) for row in rows[header_index + 1 :]]


def read_content(path):
    """Return the bytes of a page, or the decompressed bytes of a workbook without its creation time."""
    if path.suffix == ".html":
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return re.sub(rb"<dcterms:.*?</dcterms:\w+>", b"", b"".join(map(archive.read, archive.namelist())))
