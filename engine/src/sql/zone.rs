//! Time zones as PostgreSQL has them: every `timestamptz` is in the session's zone, and `AT TIME ZONE` goes both ways.

use std::sync::Arc;

use chrono::{DateTime, FixedOffset, LocalResult, NaiveDateTime, Offset, TimeDelta, TimeZone};
use chrono_tz::Tz;
use datafusion::arrow::array::{AsArray, TimestampMicrosecondArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, exec_datafusion_err, plan_err};
use datafusion::logical_expr::{
    self, ColumnarValue, Expr, LogicalPlan, Projection, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

/// The zone of this name in the IANA database, in any letter case.
pub fn zone(name: &str) -> Option<Tz> {
    name.parse()
        .ok()
        .or_else(|| chrono_tz::TZ_VARIANTS.iter().copied().find(|zone| zone.name().eq_ignore_ascii_case(name)))
}

pub fn is_utc(zone: &str) -> bool {
    ["UTC", "+00:00", "Etc/UTC"].contains(&zone)
}

/// `table` with its `timestamptz` columns in `zone`, where DataFusion's functions look for it.
pub fn in_zone(table: LogicalPlan, zone: &str) -> Result<LogicalPlan> {
    let moved = |data_type: &DataType| match data_type {
        DataType::Timestamp(unit, Some(own)) if **own != *zone && !(is_utc(own) && is_utc(zone)) => {
            Some(DataType::Timestamp(*unit, Some(zone.into())))
        }
        _ => None,
    };
    if table.schema().fields().iter().all(|field| moved(field.data_type()).is_none()) {
        return Ok(table);
    }
    let columns = table.schema().iter().map(|column| match moved(column.1.data_type()) {
        Some(data_type) => logical_expr::cast(Expr::from(column), data_type).alias(column.1.name()),
        None => Expr::from(column),
    });
    Projection::try_new(columns.collect(), Arc::new(table)).map(LogicalPlan::Projection)
}

/// `timezone(zone, t)`, which is `t AT TIME ZONE zone`: the clocks' time there at an instant, or the reverse.
pub fn convert() -> ScalarUDF {
    Convert { signature: Signature::user_defined(Volatility::Immutable), session: "UTC".into() }.into()
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Convert {
    signature: Signature,
    /// The zone in which a resulting instant is shown.
    session: Arc<str>,
}

impl ScalarUDFImpl for Convert {
    fn name(&self) -> &str {
        "timezone"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn with_updated_config(&self, config: &ConfigOptions) -> Option<ScalarUDF> {
        Some(Self { session: config.execution.time_zone.as_deref()?.into(), ..self.clone() }.into())
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let tz = match types {
            [_, DataType::Timestamp(_, tz)] => tz.clone(),
            [_, other] if other.is_string() || matches!(other, DataType::Date32 | DataType::Null) => {
                Some(self.session.clone())
            }
            _ => return plan_err!("AT TIME ZONE needs a timestamp and the name of a zone"),
        };
        Ok(vec![DataType::Utf8, DataType::Timestamp(TimeUnit::Microsecond, tz)])
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let is_local = matches!(types, [_, DataType::Timestamp(_, None)]);
        Ok(DataType::Timestamp(TimeUnit::Microsecond, is_local.then(|| self.session.clone())))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = ColumnarValue::values_to_arrays(&call.args)?;
        let is_local = matches!(arrays[1].data_type(), DataType::Timestamp(_, None));
        let names = cast(&arrays[0], &DataType::Utf8)?;
        let mut last = None;
        let shifted =
            names.as_string::<i32>().iter().zip(arrays[1].as_primitive::<TimestampMicrosecondType>()).map(|row| {
                let (Some(name), Some(micros)) = row else { return Ok(None) };
                let (_, clock) = match last {
                    Some((known, clock)) if known == name => (known, clock),
                    _ => *last.insert((name, Clock::named(name)?)),
                };
                let shifted =
                    DateTime::from_timestamp_micros(micros).and_then(|time| clock.shift(time.naive_utc(), is_local));
                shifted
                    .map(|time| Some(time.and_utc().timestamp_micros()))
                    .ok_or_else(|| exec_datafusion_err!("timestamp out of range"))
            });
        let shifted = shifted.collect::<Result<TimestampMicrosecondArray>>()?;
        Ok(ColumnarValue::Array(Arc::new(shifted.with_data_type(call.return_type().clone()))))
    }
}

#[derive(Clone, Copy)]
enum Clock {
    Zone(Tz),
    Fixed(FixedOffset),
}

impl Clock {
    /// An offset such as `+09` or `UTC+9:30` counts westwards, as in POSIX.
    fn named(name: &str) -> Result<Self> {
        let offset = || {
            let signed = name.trim_start_matches(|c: char| c.is_ascii_alphabetic());
            let (sign, digits) = signed.strip_prefix('-').map_or((1, signed), |digits| (-1, digits));
            let (hours, minutes) = digits.split_once(':').unwrap_or((digits, "0"));
            FixedOffset::west_opt(
                sign * (3600 * i32::from(hours.parse::<u8>().ok()?) + 60 * i32::from(minutes.parse::<u8>().ok()?)),
            )
        };
        let clock = zone(name).map(Self::Zone).or_else(|| offset().map(Self::Fixed));
        clock.ok_or_else(|| exec_datafusion_err!("there is no time zone `{name}`; use a name such as 'Europe/Paris'"))
    }

    /// From this clock's time to UTC if `is_local`, or else the other way.
    fn shift(self, time: NaiveDateTime, is_local: bool) -> Option<NaiveDateTime> {
        let offset = match self {
            Self::Fixed(offset) => offset,
            Self::Zone(zone) if !is_local => zone.offset_from_utc_datetime(&time).fix(),
            // A time that the clocks showed twice is the later one. One that they skipped has the offset from before.
            Self::Zone(zone) => match zone.offset_from_local_datetime(&time) {
                LocalResult::Single(offset) | LocalResult::Ambiguous(_, offset) => offset.fix(),
                LocalResult::None => zone.offset_from_utc_datetime(&time.checked_sub_signed(TimeDelta::days(1))?).fix(),
            },
        };
        if is_local { time.checked_sub_offset(offset) } else { time.checked_add_offset(offset) }
    }
}
