//! The tests of answers, gates, clicks and origins, run again over HTTP/2 and HTTP/3.

/// Each test becomes a module, with a test for each protocol. One that is marked `[plain]` depends on
/// the scheme being `http`, which it never is in HTTP/3.
macro_rules! again {
    ($($name:ident: $($module:ident)::+ { $($(#[$needs:meta])? $test:ident $([$plain:ident])?,)+ })+) => {$(
        mod $name {
            use $($module)::+ as original;
            $(
                mod $test {
                    again!($(#[$needs])? http2 Http2 $test);
                    again!($(#[$needs])? http3 Http3 $test $($plain)?);
                }
            )+
        }
    )+};
    ($name:ident $version:ident $test:ident plain) => {};
    ($(#[$needs:meta])? $name:ident $version:ident $test:ident) => {
        #[test]
        $(#[$needs])?
        fn $name() {
            crate::support::over(hopd::http::Version::$version, super::original::$test);
        }
    };
}

again! {
    answers: crate::answers {
        targets_keep_their_bytes_and_queries_are_forwarded_as_sent,
        forgiving_matching,
        the_longest_forwarding_source_wins,
        entries_that_name_the_host_come_first_then_files_in_order,
        states_and_schedules,
        only_permanent_redirects_may_be_cached_and_never_past_their_expiry,
        head_gets_the_head_of_get_and_other_methods_need_307_or_308,
        root_and_not_found_targets,
        no_entry_sends_a_request_to_itself [plain],
        pages_can_be_replaced,
    }
    sources: crate::sources {
        a_wildcard_takes_its_path_and_all_below_it,
        the_source_that_names_the_most_parameters_wins,
        an_exact_host_wins_and_then_the_nearest_parent,
    }
    headers: crate::headers {
        the_most_specific_header_wins_and_hsts_needs_https [plain],
        only_a_redirect_that_is_the_same_for_all_takes_the_operators_caching,
        cors_allows_any_origin_and_answers_preflights,
        accept_goes_by_the_visitors_preference_and_says_so,
    }
    statics: crate::statics {
        files_are_served_before_links_by_host_and_with_their_types,
    }
    apache: crate::rewrites::apache {
        an_answer_names_the_headers_that_it_depended_on_and_suits_any_method,
        a_visitor_cannot_choose_the_domain [plain],
    }
    nginx: crate::rewrites::nginx {
        the_scheme_and_the_host_select_a_server [plain],
        headers_pages_and_vary,
    }
    routing: crate::routing {
        each_condition_holds_for_the_right_visitors,
        a_sticky_split_keeps_a_visitor_on_one_arm_of_one_link [plain],
        rules_come_first_then_the_split_then_the_fallback,
        mistakes_and_what_needs_a_database_are_refused_by_line,
        bots_are_refused_by_the_link_or_by_the_domain,
        netlifys_conditions_use_the_same_tests,
        locations_come_from_a_file_that_can_be_replaced,
        #[ignore = "needs ../shared"]
        every_record_of_maxminds_test_database_gives_its_country,
        #[ignore = "needs ../shared"]
        most_crawlers_are_bots_and_hardly_any_browser_is,
        other_publishers_records_are_read_and_a_rule_that_they_cannot_answer_is_reported,
        a_browser_or_a_phone_with_a_name_like_a_bots_is_let_in,
    }
    click_log: crate::click_log {
        each_click_names_the_entry_that_answered_and_no_visitor,
        status_shows_the_redirects_that_were_forgotten,
    }
    database_gates: crate::database::gates {
        a_crowd_gets_exactly_the_clicks_that_a_link_has,
        previews_spend_nothing_and_never_see_the_target,
        a_rotation_has_one_order_and_only_a_redirect_advances_it,
        a_password_opens_its_link_and_is_kept_nowhere_else,
        attempts_are_limited_across_replicas_and_one_address_locks_nobody_out,
        a_signed_url_opens_its_own_link_until_it_expires,
        a_gate_that_cannot_decide_is_503,
        a_domains_bot_policy_reaches_links_that_are_cached,
        an_undeclared_proxy_gets_all_of_a_links_password_attempts_and_then_retry_after,
        a_visitor_who_was_told_503_has_spent_nothing,
    }
    database_clicks: crate::database::clicks {
        a_bad_row_does_not_lose_its_batch_and_no_address_or_user_agent_is_stored,
        stats_count_people_visitors_and_bots_over_both_replicas,
        a_visitor_returns_on_any_replica_and_without_redis_is_new,
    }
    origin_caching: crate::origin::caching {
        a_stampede_is_one_fetch_and_hop_by_hop_headers_stay_behind,
        a_scanner_is_throttled_and_pushes_no_answer_out,
        a_purge_takes_a_url_or_a_prefix_and_outdates_a_fetch_under_way,
    }
    origin_faults: crate::origin::faults {
        an_origin_that_misbehaves_costs_that_request_and_nothing_else,
        an_idle_connection_is_not_reused_after_unsolicited_bytes_or_a_close,
        the_old_answer_serves_while_the_origin_fails_up_to_the_outage_limit,
        a_path_that_stalls_leaves_connections_for_the_others,
    }
    origin_privacy: crate::origin::privacy {
        cookies_authorization_and_unkeyed_headers_never_reach_the_origin [plain],
        a_private_answer_goes_to_its_own_visitor_even_in_a_crowd,
        a_request_reaches_only_its_rules_host_and_path,
    }
    linkctrl_answers: crate::linkctrl::answers {
        requests_are_decided_in_linkctrls_order,
        hosts_and_statuses_follow_linkctrls_variables,
        rules_come_in_linkctrls_order_and_one_bad_rule_spoils_no_other,
    }
    linkctrl_gates: crate::linkctrl::gates {
        click_limits_and_rotations_use_linkctrls_counters,
        a_url_works_as_soon_as_its_workspace_has_signed_it,
        password_attempts_use_linkctrls_rate_limit_buckets,
    }
    linkctrl_clicks: crate::linkctrl::clicks {
        clicks_and_returning_visitors_are_stored_as_linkctrl_stores_them,
        a_batch_whose_commit_was_not_confirmed_is_stored_once,
    }
}
