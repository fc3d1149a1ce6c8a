"""The tests of the store's users once more, with their state in PostgreSQL."""

# ruff: noqa: F401 - pytest collects what is imported

import pytest

from tests.controls.approvals.test_ledger import (
    approvals,
    test_an_approval_belongs_to_one_caller_and_digest,
    test_an_expired_one_is_deleted_without_any_further_call,
    test_only_an_approved_one_is_consumed_and_only_once,
    test_pending_ones_are_bounded_for_each_caller,
    test_racing_stores_share_one_approval_and_one_of_them_uses_it,
    test_renewing_approves_one_round_but_overrides_no_denial,
)
from tests.controls.pins.test_review import (
    test_of_two_first_uses_at_once_one_is_trusted,
    test_only_what_was_shown_is_accepted,
    test_the_later_of_two_look_alikes_is_withheld,
)
from tests.dlp.vault.test_contract import (
    test_a_caller_is_bounded_until_its_values_expire,
    test_a_guess_does_not_unveil_the_answer_that_gave_the_token,
    test_a_token_stays_the_same_and_gathers_its_servers,
    test_many_supplied_values_are_left_out_like_a_few,
    test_seeing_a_value_renews_it_and_resolving_does_not,
    test_ten_thousand_values,
    test_values_come_back_exactly,
    test_vaults_that_race_agree,
    token,
)
from tests.identity.conftest import authenticator, issuer
from tests.identity.test_dpop import test_a_proof_works_once_across_gateways
from tests.support.vault import clock, opened

pytestmark = pytest.mark.slow


@pytest.fixture
def state_folder(postgres, monkeypatch):
    url = postgres.create_database()
    monkeypatch.setenv("MANTLET_STATE", url)
    return url


@pytest.fixture
def settings():
    return {}


@pytest.fixture
async def vault(state_folder, settings):
    async with opened(state_folder, **settings) as (vault, _):
        yield vault


async def test_expired_values_are_erased(state_folder):
    async with opened(state_folder) as (vault, store):
        await vault.note_supplied("a", {"one", "two"})
        await store.write(lambda tx: tx.execute("UPDATE vault_supplied SET expires = 0"))
        await vault.erase_expired()
        left = "SELECT id FROM vault_supplied UNION SELECT id FROM vault_unscrubbed"
        assert await store.look_up(left) == []
