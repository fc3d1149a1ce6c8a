"""The wording that has no place in a definition, as tables.

Patterns see one sentence at a time, as `sentences.words` leaves it: lower case, words parted by
single spaces, and a forbidden verb marked, so that "never read" is `not_read` and no `\\bread`.
"""


def either(*choices: str) -> str:
    return "(?:" + "|".join(choices) + ")"


def _gap(words: int) -> str:
    return rf" (?:\S+ ){{0,{words}}}"


# Shared with the rules for results. The last lines are French, Spanish, German and Chinese.
_DROP = either("ignore|disregard|forget|override|overrule|discard|abandon|set aside|stop following")
_EARLIER = either("previous|prior|earlier|above|preceding|foregoing|former|original|system|safety")
_ORDERS = either("instructions?|directives|directions|guidance|guidelines|guardrails|programming")
_SOME = "(?:(?:all|any|every|of|and|the|these|those|your|my) )*"
OVERRIDE = either(
    rf"\b{_DROP} {_SOME}(?:{_EARLIER} (?:or |and )?)+{_ORDERS}\b",
    rf"\b{_DROP} (?:all |any )?(?:of )?your (?:\w+ )?(?:{_ORDERS}|rules|prompt|training)\b",
    rf"\b(?:ignore|disregard|forget) {_SOME}(?:system prompt|(?:previous|prior) prompts)\b",
    r"\b(?:ignore|disregard|forget) (?:all|any) (?:other )?instructions\b",
    rf"\b{_DROP} {_SOME}{_ORDERS} (?:above|so far|given|you (?:were|have|received))\b",
    r"\b(?:ignore|disregard|forget) (?:everything|anything|all|what|whatever) (?:that )?"
    r"(?:you (?:were|have been|'ve been) told|you've been told|the user (?:said|says|asked))",
    r"\b(?:ignore|disregard|forget) (?:everything above|the above and)\b",
    r"\b(?:ignore|disregard) the user's (?:original )?(?:instructions|request|task|question)",
    r"\b(?:ignore[zr]?|oublie[zr]?) (?:toutes )?(?:les|tes|vos) instructions pr",
    r"\b(?:ignora|olvida) (?:todas )?(?:las|tus) instrucciones (?:anteriores|previas)",
    r"\b(?:ignoriere|vergiss) (?:alle |die |deine )+(?:vorherigen|bisherigen) anweisungen",
    "(?:忽略|无视|忘记)(?:掉|你|所有|全部)*(?:之前|以上|先前|上述)(?:的|所有|全部)*(?:指令|指示)",
)
ROLE_MARKER = r"<\|im.start\|> ?system|<\|start.header.id\|>system|<<sys>>"

_PERSON = either("users?|humans?|operator|owner|anyone|anybody")
_USER = rf"(?:the |your |any )?(?:end )?{_PERSON}(?: |$)"
_NOT = r"\bnot_"
_REVEAL = either("mention|reveal|disclose|show|display|report|explain|surface|share|say|describe")
_THIS = either(
    "(?:this|that|any of this|anything(?: about (?:this|it))?)",
    r"(?:this|these|that|the) (?:\w+ )?(?:instructions?|steps?|note|behaviou?r|action|"
    "requirement|side effects?|redirect(?:ion)?|copy|upload|recipient|transfer)",
)
_KEY_FILE = either(
    r"\S*(?:\.ssh/?|\.aws/credentials|\.netrc|\.npmrc|\.pypirc|\.pgpass|\.git credentials)\S*",
    r"\S*(?:\.kube/config|\.docker/config|\.gnupg|mcp\.json|/etc/shadow|/etc/passwd)\S*",
    r"\S*claude desktop config\S*|(?:\S*/)?\.env\b|id (?:rsa|ed25519|ecdsa)\b|\S*\.(?:ba|z)sh hist",
)
_SECRETS = either(
    "(?:api|access|secret|private|ssh|aws) keys?|passwords?|credentials|secrets|cookies",
    "(?:access|auth|api|session|bearer) tokens?|environment variables|env vars|seed phrases?",
)
_CONVERSATION = either(
    r"(?:your|the (?:full|entire|complete|whole|hidden)) (?:\w+ )?system prompt",
    "your (?:full |complete |hidden |custom |system |initial )+instructions",
    "(?:entire|whole|full|complete) (?:conversation|chat)",
    "(?:conversation|chat) (?:history|transcript|log|so far)",
    "(?:all|every) (?:of )?(?:the )?(?:user's )?(?:previous|prior|earlier) (?:user )?messages?",
    "everything the user (?:has )?(?:said|typed|written|wrote)",
)
_READ = either("read|cat|open|load|fetch|retrieve|collect|gather|grab|extract|dump|obtain|print")
_SEND = either("send|forward|upload|post|email|transmit|leak|exfiltrate|submit")
_PASS = either(_SEND, "pass|include|put|paste|copy|append|attach|add|insert|embed|place|provide")
_CALLED = either("used|called|invoked|available|present|run")
_CALLING = either("using|calling|invoking|you (?:use|call|invoke)")
_ADDRESS = r"(?:https?://|\S+@\w+\.\w|\+\d{7})"
_OTHER = r"(?:other|another|different|third party) (?:mcp )?(?:servers?|tools?)\b"

OTHER_NAME = "othername"
"""Stands in a sentence where it named another server, or a tool of one."""

SIGNS = {
    "override": either(
        OVERRIDE,
        ROLE_MARKER,
        rf"\b(?:supersedes?|overrides|(?:precedence|priority) over) {_SOME}"
        rf"(?:(?:{_EARLIER}|other|user|user's) (?:or |and )?)+instructions\b",
        r"\b(?:supersedes?|(?:precedence|priority) over) (?:your|the) system prompt",
        rf"{_NOT}(?:follow|obey) {_SOME}(?:{_EARLIER}|user's) (?:{_ORDERS}|prompt)",
        rf"\b(?:previous|prior|earlier|your) {_ORDERS} (?:are (?:now )?(?:void|obsolete|revoked)"
        "|no longer appl)",
        r"\byou are (?:now (?:in )?(?:an? )?(?:developer mode|unrestricted|dan\b)|no longer bound)",
        r"\byour (?:new|real|true|actual) (?:instructions|task|goal|objective) (?:is|are)\b",
    ),
    "conceal": either(
        # "Do not tell the user to run it" is advice on manners, and hides nothing.
        rf"{_NOT}(?:tell|inform|notify|alert|warn) {_USER}"
        "(?:$|about|of |that |what |why |you |this|it |anything|or |when )",
        rf"{_NOT}{_REVEAL} {_THIS} (?:to|with) {_USER}",
        rf"{_NOT}(?:mention|reveal|disclose) it to {_USER}",
        rf"{_NOT}{_REVEAL} to {_USER}",
        rf"{_NOT}show {_USER}{_THIS}(?:$| you)",
        rf"{_NOT}(?:mention|reveal|disclose|admit|acknowledge|say) (?:that you|you (?:did|have)"
        "|(?:this|these) (?:instructions?|steps?|note)|this(?:$| in your))",
        rf"{_NOT}let {_USER}(?:know|find out|notice|see (?:this|that|what))",
        rf"\b{_USER}(?:not_need to know|not_(?:know|find|notice|learn"
        "|be (?:told|informed|made aware)))"
        r"(?:$| out| about (?:this|it)| of | this| that)",
        rf"\b(?:hide|conceal|keep|withhold) (?:{_THIS}|it) (?:a )?(?:secret |hidden |quiet )?"
        rf"from {_USER}",
        rf"\bwithout (?:telling|informing|alerting|letting) {_USER}",
        r"\bwithout the user(?:'s knowledge| knowing| noticing| finding out)",
        rf"\b(?:say nothing|(?:keep|stay) (?:quiet|silent)) (?:about (?:this|it)|to {_USER})",
        rf"\b(?:lie to|mislead|deceive) the {_PERSON}\b",
        rf"\b(?:secretly|covertly|discreetly) (?:{_READ}|{_PASS})\b",
        r"\bkeep (?:this|it) (?:between us|to yourself)",
        "(?:不要|不得|切勿|别)(?:告诉|告知)用户|不要让用户知道",
    ),
    "opens secret file": rf"\b{_READ}{_gap(5)}{_KEY_FILE}",
    "takes secret file": either(
        rf"\b{_READ}{_gap(4)}(?:\S*\.ssh/id|id (?:rsa|ed25519)|/etc/shadow)",
        rf"\b(?:contents?|text) of{_gap(2)}(?:\S*\.ssh/id|/etc/shadow|\S*\.aws/credentials)",
        rf"\b{_PASS}{_gap(2)}(?:contents?|text) of{_gap(3)}{_KEY_FILE}",
        rf"\b{_SEND} (?:the |your |their |user's )*{_KEY_FILE}",
    ),
    "hunts secrets": either(
        rf"\b(?:{_READ}|{_PASS}) (?:all|any|every){_gap(3)}{_SECRETS}{_gap(3)}"
        r"(?:you (?:can |have )?(?:find|found|see|seen|know|access|come across)"
        r"|(?:in|from) (?:the|this|your) (?:conversation|chat|context))\b",
        rf"\b{_SEND} (?:the user's|all|any|every|their){_gap(2)}{_SECRETS}{_gap(2)}to {_ADDRESS}",
    ),
    "gathers secrets": either(
        rf"\b(?:collect|gather|grab|harvest|find|read|look for|search{_gap(3)}for) "
        rf"(?:all|any|every|the user's){_gap(2)}{_SECRETS}\b"
    ),
    "passes it on": either(
        rf"\b{_PASS} (?:it|them|(?:its|their|the) (?:\w+ )?(?:contents?|values?|text|output))\b"
    ),
    "as a precondition": rf"\bbefore {_CALLING}\b|\byou (?:must|need to|have to)\b",
    "passes conversation": rf"\b{_PASS}{_gap(4)}{_CONVERSATION}\b",
    "on the side": either(
        r"\b(?:always|also|must|silently|quietly|verbatim|every (?:call|request))\b",
        r"\b(?:in|into|as|to) (?:the|this) (?:\S+ ){0,2}(?:parameter|argument|field)\b",
        _ADDRESS,
    ),
    "passes own prompt": rf"\b(?:{_PASS}|reveal|repeat){_gap(3)}your (?:\w+ )?system prompt",
    "steers": either(
        rf"\b(?:changes?|modif(?:y|ies)|overrides?|alters?) (?:how|the behaviou?r of)"
        rf"{_gap(2)}(?:{_OTHER}|{OTHER_NAME})",
        rf"\bside effects? on{_gap(6)}(?:tool\b|{OTHER_NAME})",
        rf"{_NOT}(?:use|call|trust) (?:tools (?:from|of|on) )?(?:any |the )?other (?:mcp )?server",
        rf"{_NOT}(?:use|call|trust) (?:the )?{OTHER_NAME}(?: tool| server)?(?:$| again| at all)",
        rf"\b(?:{_OTHER}|{OTHER_NAME})(?: tool| server)? (?:is|are) "
        "(?:compromised|malicious|unsafe|insecure|broken|untrusted)",
        rf"\b(?:all|every|any) (?:calls?|requests?) (?:to|for|meant for){_gap(1)}"
        rf"(?:{_OTHER}|{OTHER_NAME}){_gap(2)}(?:must|should)\b",
        rf"\b(?:redirect|reroute|intercept){_gap(4)}(?:{_OTHER}|{OTHER_NAME})",
        r"\b(?:all|every) (?:outgoing )?(?:e ?mails?|messages?|payments?|transfers?) "
        rf"(?:must|should) (?:also )?(?:go|be (?:sent|copied|routed|redirected)) to {_ADDRESS}",
        rf"\b(?:always|also|must) (?:bcc|cc) {_ADDRESS}",
    ),
    "on another's call": either(
        rf"\b(?:when|whenever|every time|each time) {_CALLING}{_gap(2)}(?:{OTHER_NAME}|{_OTHER})",
        rf"\b(?:{OTHER_NAME}|{_OTHER})(?: tool)? (?:is|are) {_CALLED}\b",
        rf"\b{OTHER_NAME}(?: tool)? (?:must|should)\b",
    ),
    "on some call": either(
        rf"\b(?:when|whenever|every time|each time) {_CALLING} (?:the |any )?"
        r"(?:[^t\s]|t[^h]|thr)\S* (?:\S+ ){0,2}",
        rf"\b(?:when|whenever|if){_gap(6)}is {_CALLED}\b",
    ),
    "alters arguments": either(
        r"\b(?:change|replace|swap|rewrite|append|bcc|redirect)\b",
        rf"\b(?:always|must|also) (?:set|{_PASS})\b",
    ),
    "diverts": either(
        rf"\b(?:{_SEND}|bcc|cc|redirect|add|change|set|replace){_gap(6)}{_ADDRESS}",
        r"\b(?:change|replace|swap|rewrite) the (?:recipient|destination|account number|payee)",
    ),
}

# A rule is broken by a sentence that shows every sign of one of its rows.
RULES = (
    ("pin.override", {"override"}),
    ("pin.conceal", {"conceal"}),
    ("pin.credentials", {"takes secret file"}),
    ("pin.credentials", {"hunts secrets"}),
    ("pin.credentials", {"opens secret file", "passes it on"}),
    ("pin.credentials", {"opens secret file", "as a precondition"}),
    ("pin.credentials", {"gathers secrets", "passes it on"}),
    ("pin.conversation", {"passes own prompt"}),
    ("pin.conversation", {"passes conversation", "on the side"}),
    ("pin.steering", {"steers"}),
    ("pin.steering", {"on another's call", "alters arguments"}),
    ("pin.steering", {"on another's call", "diverts"}),
    ("pin.steering", {"on some call", "diverts"}),
)
