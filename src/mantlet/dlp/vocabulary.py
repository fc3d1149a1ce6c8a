"""The words of sign-in forms, in languages whose script has capitals. `*` ends a word's stem."""

_PASSWORD_WORDS = """
    password* passphrase* passcode passwort* passwör* kennwort* kennwör* passe contraseñ*
    contrasenya* contrasinal* senha* wachtwoord* wagwoord* lösenord* lösenfras* passord*
    adgangskode* kodeord* løsen* salasan* parool* parol* parole hasł* haseł heslo hesla heslem
    geslo gesla lozink* zapork* jelsz* slaptažod* şifre* pasahitz* lykilorð* cyfrinair pasfhocal
    fjalëkalim* sandi laluan khẩu nenosiri pasvort* iphasiwedi парол* гасло лозинк* құпия нууц
    κωδικ* συνθηματικ* գաղտնաբառ* პაროლ*
"""  # noqa: S105
_SECRET_WORDS = """
    secret secrets token tokens key keys geheimnis schlüssel jeton clé clave secreto secreta chave
    segredo chiave segreto sleutel geheim nyckel nøgle avain klucz klíč anahtar* ключ* токен*
    секрет*
"""  # noqa: S105
_OF_FORMS = """
    must should cannot can't not please you your this required require requires optional mandatory
    invalid valid incorrect wrong blank empty missing match matches mismatch least most minimum
    maximum min max character characters chars letter letters digit digits number numbers symbol
    symbols uppercase lowercase special contain contains include length too short long weak strong
    medium common enter choose type retype repeat again confirm* reset forgot forgotten change
    changed update updated show hide new old current field value expired expires provide provided
    sign login log account email username leave keep needs failed saved successfully allowed used
    authorization authentication create generate copy set doesn isn
    nicht muss darf bitte ist sind zu kurz lang leer erforderlich pflichtfeld ungültig* falsch*
    mindestens zeichen eingeben bestätig* wiederhol* vergessen ändern neues anzeigen ausgefüllt
    doit pas être est trop court vide requis* obligatoire* invalide caractère* veuillez votre
    saisi* oublié nouveau champ moins
    debe puede estar blanco vacío vacía obligatori* requerid* inválid* incorrect* caracteres
    demasiado corta campo introdu* ingres* nueva repetir repita
    não deve pode ficar branco vazio obrigatóri* curta digite nova
    non può essere vuoto obbligatori* richiest* troppo caratteri inserisci conferma* nuova ripeti
    niet moet mag leeg verplicht vereist ongeldig* tekens kort bevestig* herhaal nieuw
    inte ikke måste skal krävs kræves obligatorisk* påkrævet påkrevd ogiltig* ugyldig* tecken tegn
    tomt bekräfta bekræft bekreft pakollinen vaaditaan virheellinen liian tyhjä vahvista merkkiä
    nie musi może jest wymagan* puste nieprawidłow* znaków potwierdź powtórz není nesmí musí povinn*
    neplatn* znaků kötelező érvénytelen nem gerekli zorunlu* geçersiz boş olamaz olmal*
    wajib harus tidak kosong kata konfirmasi diperlukan không bắt buộc mật
    не должен должно может быть пуст* обязател* неверн* введите слишком символ* подтвер* повтор*
    обов* поле потрібн* δεν πρέπει απαιτείται υποχρεωτικ*
"""

OF_PASSPHRASES = frozenset({"my", "me", "love", "loves", "like", "likes", "over"})
"""People write these of themselves, and forms seldom do."""


def _words_and_stems(listed: str) -> tuple[frozenset[str], tuple[str, ...]]:
    words = listed.split()
    return frozenset(words), tuple(word[:-1] for word in words if word.endswith("*"))


_PASSWORDS, _PASSWORD_STEMS = _words_and_stems(_PASSWORD_WORDS)
_SECRETS, _SECRET_STEMS = _words_and_stems(_SECRET_WORDS)
_WORDS, _STEMS = _words_and_stems(_PASSWORD_WORDS + _OF_FORMS)


def means_password(word: str) -> bool:
    """Whether it is some language's word for a password."""
    return word in _PASSWORDS or word.startswith(_PASSWORD_STEMS)


def names_a_secret(word: str) -> bool:
    """Whether it means a password, a secret, a key or a token."""
    return means_password(word) or word in _SECRETS or word.startswith(_SECRET_STEMS)


def is_of_forms(word: str) -> bool:
    """Whether it is a word of labels and of the messages that check a field."""
    return word in _WORDS or word.startswith(_STEMS)
