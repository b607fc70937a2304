"""An HTML reply, taken apart."""

import html
import re
from collections import Counter
from html.parser import HTMLParser

BROWSER = {"Accept": "text/html,*/*;q=0.8"}


class Page(HTMLParser):
    def __init__(self, reply, status=200):
        super().__init__()
        assert reply.status_code == status, reply.text
        assert reply.headers["content-type"] == "text/html; charset=utf-8"
        self.source, self.tags, self.attributes, self.parts = reply.text, Counter(), [], []
        self.feed(reply.text)
        self.text = " ".join(" ".join(self.parts).split())
        self.prose = "".join(self.parts)
        self.headings = [html.unescape(text) for text in re.findall(r"<h[23]>([^<]*)", reply.text)]

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes += attributes

    def handle_data(self, data):
        self.parts.append(data)

    def values(self, *names):
        return [value for name, value in self.attributes if name in names]

    def has(self, heading):
        return any(heading in found for found in self.headings)
