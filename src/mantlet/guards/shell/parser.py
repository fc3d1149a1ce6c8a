"""From text to a tree, by bash's grammar, in one pass. `scanner` reads the words."""

import re

from mantlet.guards.shell import tree
from mantlet.guards.shell.rules import MAX_COMMANDS, refusal
from mantlet.guards.shell.scanner import NAME, Scanner
from mantlet.guards.shell.tree import Computed, Node, Redirection, Script, Word

ASSIGNMENT = re.compile(rf"({NAME})(\[.*?\]|)(\+?)=", re.DOTALL)
_END = r"(?=(?:\\\n|)*+(?:[ \t\n|&;()]|[<>](?!\()|\Z))"
_KEYWORD = re.compile(
    r"(?:[!{}]|\[\[|\]\]|if|then|elif|else|fi|for|select|while|until|do|done|case|in|esac"
    rf"|function|time|coproc){_END}"
)
_TIME_OPTIONS = re.compile(rf"(?:-p{_END}[ \t]*+)?(?:--{_END})?")
_REDIRECTION = re.compile(
    rf"([0-9]{{1,9}}|\{{{NAME}\}}|)(<<<|<<-?|<[&>]|>[>&|]|[<>](?!\())|()(&>>?)"
)
_AND_OR = re.compile(r"&&|\|\|")
_PIPE = re.compile(r"\|(?!\|)&?")
_SEPARATOR = re.compile(r";(?![;&])|&")
_BRANCH_END = re.compile(r";;&?|;&")
_PARENTHESES = re.compile(r"\([ \t]*+\)")
_TEST_OPERATOR = re.compile(r"[()<>&|\n]")
_COMPARES_NUMBERS = frozenset({"-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v"})
_ALL_ARGUMENTS = Word(f"{tree.HOLE}0{tree.HOLE}", (tree.Variable("@", is_quoted=True),))


def parse(text: str, *, strict: bool = False) -> Script:
    """With `strict`, refuse what the guard does not follow or what other shells read otherwise."""
    return _Parser(text, strict=strict).script("")


class _Parser(Scanner):
    def script(self, *ends: str) -> Script:
        """Commands up to one of `ends`, which is not taken. The empty one is the text's end."""
        commands: list[Node] = []
        with self.nested():
            self.skip_lines()
            while self._next() not in ends:
                chain: Node = self._chain()
                if separator := self.match(_SEPARATOR):
                    self.count()
                    if separator[0] == "&":
                        self.unusual("shell.background")
                        chain = tree.Subshell(chain)
                elif not self.sees("\n") and self._next() not in ends:
                    raise self._unexpected()
                commands.append(chain)
                self.skip_lines()
        return Script(commands)

    def _next(self) -> str:
        """The keyword that stands here, or `;;` for any end of a branch, or else one character."""
        if _BRANCH_END.match(self.text, self.at):
            return ";;"
        keyword = _KEYWORD.match(self.text, self.at)
        return keyword[0] if keyword else self.text[self.at : self.at + 1]

    def _keyword(self, keyword: str) -> bool:
        found = self._next() == keyword and self.take(keyword)
        if found:
            self.count()
            self.skip_blanks()
        return found

    def _block(self, *ends: str) -> tuple[Script, str]:
        body, end = self.script(*ends), self._next()
        if not body.commands:
            raise self._unexpected()
        self._keyword(end)
        return body, end

    def _unexpected(self) -> Exception:
        what = "a misplaced operator or keyword" if self._next() else "an unfinished command"
        return refusal("shell.syntax", what, self.text[self.at :])

    def _needed_word(self) -> Word:
        self.skip_blanks()
        if not (word := self.word()):
            raise self._unexpected()
        self.skip_blanks()
        return word

    def _chain(self) -> tree.Chain:
        links = [("&&", self._pipeline())]
        while joiner := self.match(_AND_OR):
            self.count()
            self.skip_lines()
            links.append((joiner[0], self._pipeline()))
        return tree.Chain(links)

    def _pipeline(self) -> tree.Pipeline:
        is_negated = False
        while (keyword := self._next()) in ("!", "time") and self._keyword(keyword):
            is_negated ^= keyword == "!"
            if keyword == "time":
                self.unusual("shell.construct", "the shell keyword `time`")
                self.match(_TIME_OPTIONS)
                self.skip_blanks()
        commands = [self._command()]
        while self.match(_PIPE):
            self.count()
            self.skip_lines()
            commands.append(self._command())
        return tree.Pipeline(commands, is_negated)

    def _command(self) -> Node:
        keyword = self._next()
        if keyword in ("[[", "while", "until", "select", "case", "function", "coproc", "time"):
            self.unusual("shell.construct", f"the shell keyword `{keyword}`")
        with self.nested():
            body = self._compound(keyword)
        if body is None:
            return self._simple()
        redirections = []
        self.skip_blanks()
        while redirection := self._redirection():
            redirections.append(redirection)
        return tree.Redirected(body, redirections) if redirections else body

    def _compound(self, keyword: str) -> Node | None:
        if self.take("(("):
            return self.arithmetic()
        if keyword == "time" or not (keyword == "(" or _KEYWORD.match(self.text, self.at)):
            return None
        self._keyword(keyword)
        match keyword:
            case "(":
                return tree.Subshell(self._block(")")[0])
            case "{":
                return self._block("}")[0]
            case "if":
                return self._if()
            case "while" | "until":
                return tree.Repeat([self._block("do")[0], self._block("done")[0]])
            case "for" | "select":
                return self._for(is_menu=keyword == "select")
            case "case":
                return self._case()
            case "[[":
                return self._test()
            case "function":
                name = self._needed_word()
                self.match(_PARENTHESES)
                return self._function(name)
            case "coproc":
                return tree.Subshell(self._command())
        raise refusal("shell.syntax", "a misplaced operator or keyword", keyword)

    def _if(self) -> tree.If:
        branches, end = [], "elif"
        while end == "elif":
            condition = self._block("then")[0]
            branch, end = self._block("elif", "else", "fi")
            branches.append((condition, branch))
        return tree.If(branches, self._block("fi")[0] if end == "else" else Script([]))

    def _for(self, *, is_menu: bool) -> Node:
        if self.take("(("):
            return tree.Repeat([self.arithmetic(), self._loop_body()])
        name, words = self._needed_word().shape, [_ALL_ARGUMENTS]
        if not re.fullmatch(NAME, name):
            raise refusal("shell.syntax", "a loop without a variable", name)
        self.skip_lines()
        if self._keyword("in"):
            words = []
            while word := self.word():
                words.append(word)
                self.skip_blanks()
        if is_menu:
            words.append(Word(_ALL_ARGUMENTS.shape, (Computed(()),)))
        return tree.For(name, words, self._loop_body())

    def _loop_body(self) -> Script:
        self.skip_blanks()
        self.take(";")
        self.skip_lines()
        if not self._keyword("do"):
            raise self._unexpected()
        return self._block("done")[0]

    def _case(self) -> tree.Case:
        words, branches = [self._needed_word()], []
        self.skip_lines()
        if not self._keyword("in"):
            raise self._unexpected()
        self.skip_lines()
        while not self._keyword("esac"):
            self.take("(")
            words.append(self._needed_word())
            while self.take("|"):
                words.append(self._needed_word())
            if not self.take(")"):
                raise self._unexpected()
            branches.append(self.script(";;", "esac"))
            self.match(_BRANCH_END)
            self.skip_lines()
        return tree.Case(Computed(tuple(words)), branches)

    def _test(self) -> Computed:
        words, level = [], 0
        while level or not self._keyword("]]"):
            if self.sees("#") or (self.documents and self.sees("\n")):
                raise refusal("shell.ambiguous", "a comment or here-document inside [[ ]]")
            if word := self.word():
                words.append(word)
            elif operator := self.match(_TEST_OPERATOR):
                level += (operator[0] == "(") - (operator[0] == ")")
            else:
                raise self._unexpected()
            self.skip_blanks(comments=False)
        is_arithmetic = any(word.shape in _COMPARES_NUMBERS for word in words)
        return Computed(tuple(words), is_arithmetic=is_arithmetic)

    def _function(self, name: Word) -> tree.Function:
        self.unusual("shell.construct", "a function")
        self.skip_lines()
        with self.nested():
            body = self._command()
        if isinstance(body, tree.Simple):
            raise refusal("shell.syntax", "a function without a body")
        return tree.Function(name.shape, body)

    def _simple(self) -> Node:
        self.top.commands += 1
        if self.strict and self.top.commands > MAX_COMMANDS:
            raise refusal("shell.too_large", f"{MAX_COMMANDS} programs")
        assignments, words, redirections = command = tree.Simple([], [], [])
        while True:
            if redirection := self._redirection():
                redirections.append(redirection)
                continue
            start = self.at
            if not (word := self.word()):
                break
            if self.strict and any(earlier.operator[0] == "&" for earlier in redirections):
                self.unusual("shell.redirection", "a word after &> FILE")
            is_first = not (words or assignments or redirections)
            is_split = self.text.startswith(("<", ">"), self.at) or (
                is_first and _KEYWORD.fullmatch(word.shape)
            )
            if is_split and "\\\n" in self.text[start : self.at]:
                raise refusal("shell.ambiguous", "a line continuation inside a word")
            if not words and ASSIGNMENT.match(word.shape):
                assignments.append(word)
            elif not words and re.match(rf"{NAME}\[", word.shape):
                raise refusal("shell.ambiguous", "a [ in a program's name", word.shape)
            else:
                words.append(word)
            self.skip_blanks()
            if is_first and words and self.match(_PARENTHESES):
                return self._function(word)
        if not any(command):
            raise self._unexpected()
        return command

    def _redirection(self) -> Redirection | None:
        if not (found := self.match(_REDIRECTION)):
            return None
        self.count()
        redirection = Redirection(found[1] or "", found[2] or found[4], self._needed_word())
        if redirection.operator in ("<<", "<<-"):
            self.documents.append(redirection)
        return redirection
